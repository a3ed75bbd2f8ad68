package install

import (
	"regexp"
	"slices"
	"strings"
)

// The variables from which the kubelet's unit takes flags.
const (
	kubeadmArgsVariable = "KUBELET_KUBEADM_ARGS"
	extraArgsVariable   = "KUBELET_EXTRA_ARGS"
)

// obsoleteFlag matches, with its value, a flag that `kubeadm join` wrote and that a later kubelet rejects.
// `kubeadm upgrade node` removes such flags, but it is not run on a node that muster manages. The flags are those in
// kubeadm's post-upgrade phase:
//
//   - --pod-infra-container-image was removed in 1.35. It has no effect in earlier supported versions, which learn the
//     sandbox image from the runtime.
var obsoleteFlag = regexp.MustCompile(`--pod-infra-container-image(=| +)[^\s"']* *`)

// argsInFile returns the flags in one variable of an environment file. A file that cannot be read has none.
func argsInFile(path, variable string) []string {
	text, _ := readText(path)
	return strings.Fields(strings.Trim(lastValue(text, variable), `"'`))
}

// argsInFlagFiles returns the flags that the kubelet gets from its environment files, in order.
func argsInFlagFiles(r Root) []string {
	return slices.Concat(
		argsInFile(r.Path(kubeadmFlagsFile), kubeadmArgsVariable),
		argsInFile(r.Path(debianFlagsFile), extraArgsVariable),
		argsInFile(r.Path(redHatFlagsFile), extraArgsVariable),
	)
}

// RemoveObsoleteKubeletFlags removes the flags that a later kubelet would reject, if the kubelet has muster's drop-in.
// The kubelet needs no restart.
func (r Root) RemoveObsoleteKubeletFlags() (Changes, error) {
	if !r.exists(kubeletDropIn) {
		return nil, nil
	}
	t := r.Begin()
	err := t.removeObsoleteKubeletFlags()
	return t.changes, err
}

func (t *Transaction) removeObsoleteKubeletFlags() error {
	path := t.root.Path(kubeadmFlagsFile)
	text, err := readText(path)
	if err != nil || !obsoleteFlag.MatchString(text) {
		return err
	}

	// The last flag leaves a space before the closing quote.
	text = strings.ReplaceAll(obsoleteFlag.ReplaceAllString(text, ""), " \"\n", "\"\n")
	return t.writePublic(path, text)
}
