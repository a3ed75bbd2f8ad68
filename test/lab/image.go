package lab

import (
	"archive/tar"
	"crypto/sha256"
	"fmt"
	"os/exec"
	"runtime"
	"strings"
)

// Image is the lab's only container image, and also the pods' sandbox image. It contains a static busybox. The lab
// builds the image itself, so it needs no registry.
const Image = "lab.invalid/busybox:1"

type tarEntry struct{ name, content, linkTo string }

// ImageArchive returns [Image] in the form that `docker save` writes.
func ImageArchive(t T) string {
	t.Helper()
	busybox, err := exec.LookPath("busybox")
	check(t, err)
	files := []tarEntry{{name: "bin/"}, {name: "bin/busybox", content: ReadFile(t, busybox)}}
	for _, applet := range strings.Fields("sh sleep cat echo nc httpd wget mkdir nslookup") {
		files = append(files, tarEntry{name: "bin/" + applet, linkTo: "busybox"})
	}

	layer := tarOf(t, files...)
	config := fmt.Sprintf(`{"architecture": %q, "os": "linux",
		"config": {"Env": ["PATH=/bin"], "Cmd": ["sleep", "1000000"]},
		"rootfs": {"type": "layers", "diff_ids": ["sha256:%x"]}}`, runtime.GOARCH, sha256.Sum256([]byte(layer)))
	manifest := fmt.Sprintf(`[{"Config": "config.json", "RepoTags": [%q], "Layers": ["layer.tar"]}]`, Image)
	return tarOf(t,
		tarEntry{name: "layer.tar", content: layer},
		tarEntry{name: "config.json", content: config},
		tarEntry{name: "manifest.json", content: manifest})
}

func tarOf(t T, entries ...tarEntry) string {
	var archive strings.Builder
	w := tar.NewWriter(&archive)
	for _, e := range entries {
		header := &tar.Header{Name: e.name, Mode: 0o755, Size: int64(len(e.content)), Linkname: e.linkTo}
		if e.linkTo != "" {
			header.Typeflag = tar.TypeSymlink
		}
		check(t, w.WriteHeader(header))
		_, err := w.Write([]byte(e.content))
		check(t, err)
	}
	check(t, w.Close())
	return archive.String()
}
