package install

import "strings"

// The variables from which the kubelet's unit takes flags.
const (
	kubeadmArgsVariable = "KUBELET_KUBEADM_ARGS"
	extraArgsVariable   = "KUBELET_EXTRA_ARGS"
)

// argsInFile returns the flags in one variable of an environment file. A file that cannot be read has none.
func argsInFile(path, variable string) []string {
	text, _ := readText(path)
	return strings.Fields(strings.Trim(lastValue(text, variable), `"'`))
}
