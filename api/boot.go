package api

// Under a grant with [TPMSpec.Quote], each request of a member carries a quote by the machine's TPM. The quote covers
// keying material that is exported from the request's TLS connection, so it is valid on no other connection.
const (
	// HeaderQuote is the request header that has the quote, in standard base64.
	HeaderQuote = "Muster-Quote"
	// QuoteExporterLabel is the label for the TLS exporter (RFC 8446, section 7.5). The exporter's context is empty.
	QuoteExporterLabel = "EXPORTER-muster-quote"
	// QuoteBindingBytes is the length of the exported keying material.
	QuoteBindingBytes = 32
)
