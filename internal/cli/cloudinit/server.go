package cloudinit

import (
	"cmp"
	"strings"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/wire/transport"
)

// serverScript downloads the binary from the muster server. It takes the TLS server name, a list of addresses, a list
// of ARCHITECTURE=CHECKSUM, and then the flags for `muster agent install`. It must run under `sh -e`.
//
// The machine cannot verify the server's certificate, so the checksum is the only check, and nothing secret is sent.
// A relay finds the server by the TLS server name. curl can set that name, and wget cannot.
//
// The script tries the addresses in rounds, because the server may be busy or the network not yet up. It stops asking
// an address whose server has answered that it does not have the binary.
const serverScript = `name=$1 addresses=$2 binaries=$3
shift 3
set -f
cd /usr/local/bin
fail() { rm -f .muster; echo "$0: $*" >&2; exit 1; }

arch=$(uname -m) sum=
for binary in $binaries; do
  if [ "${binary%=*}" = "$arch" ]; then sum=${binary#*=}; fi
done
[ -n "$sum" ] || fail "the user data has no muster binary for $arch." \
  "Put one in the server's --binary-dir, and run muster cloud-init again."

if command -v curl >/dev/null; then
  fetch() {
    curl --silent --show-error --insecure --globoff --connect-timeout 10 --max-time 900 \
      --connect-to "::$1" --output .muster "https://$name` + api.PathDownload + `/$sum"
  }
elif command -v wget >/dev/null; then
  fetch() {
    wget --no-verbose --no-check-certificate --content-on-error --tries 1 --timeout 30 \
      --output-document .muster "https://$1` + api.PathDownload + `/$sum"
  }
else
  fail "this machine needs curl or wget to download muster."
fi

round=1
while :; do
  remaining=
  for address in $addresses; do
    : >.muster
    fetch "$address" || true
    if echo "$sum  .muster" | sha256sum -c - >/dev/null 2>&1; then break 2; fi
    answer=$(head -c 500 .muster | tr -cd '[:print:]')
    case $answer in
      '{"code":"not_found"'*) ;;
      '{"code":'*) remaining="$remaining $address" ;;
      *) remaining="$remaining $address" answer="the download failed, or has the wrong checksum" ;;
    esac
    printf '%s: %s: %s\n' "$0" "$address" "$answer" >&2
  done
  addresses=$remaining
  [ -n "$addresses" ] && [ "$round" -lt 120 ] ||
    fail "cannot download muster from the server, so nothing was installed. The reasons are above."
  round=$((round + 1))
  sleep 10
done
` + installSteps

// serverScriptArgs returns the first arguments of serverScript.
func serverScriptArgs(encodedTicket string, binaries []api.Binary) ([]string, error) {
	ticket, err := api.ParseTicket(encodedTicket)
	if err != nil {
		return nil, err
	}

	var checksums []string
	for _, binary := range binaries {
		checksums = append(checksums, cmp.Or(kernelArch[binary.Arch], binary.Arch)+"="+binary.SHA256)
	}
	return []string{
		transport.ServerName(ticket.Pin),
		strings.Join(ticket.Addresses, " "),
		strings.Join(checksums, " "),
	}, nil
}

// kernelArch has the output of `uname -m` for each architecture that Go names differently.
var kernelArch = map[string]string{
	"amd64":   "x86_64",
	"arm64":   "aarch64",
	"arm":     "armv7l",
	"386":     "i686",
	"loong64": "loongarch64",
}
