package api

// The routes with which a new machine gets the muster program from the server.
const (
	// PathBinaries lists the [Binary] files that the server offers. It is for administrators.
	PathBinaries = "/v1/admin/binaries"
	// PathDownload, followed by "/" and a [Binary.SHA256], returns that file. It needs no client certificate.
	PathDownload = "/v1/download"
)

// Binary describes a build of muster for Linux that machines can download from the server.
type Binary struct {
	// SHA256 is the file's hash, in lower-case hex.
	SHA256 string `json:"sha256"`
	// Arch is the CPU architecture as Go names it, such as amd64 or arm64.
	Arch    string `json:"arch"`
	Version string `json:"version"`
}
