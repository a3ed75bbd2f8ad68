package main

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"fmt"
	"os"
	"strings"
)

const (
	// repository is under localhost, so that a node without the image never pulls someone else's image by that name.
	repository = "localhost/muster"
	// user is numeric, because a kubelet can verify runAsNonRoot only for a numeric user.
	user = 65532
)

// writeImage writes one image for all the architectures, and returns its name.
func writeImage(path string, binaries []binary) (name string, err error) {
	var l layout
	platforms := index{SchemaVersion: 2, MediaType: indexType}
	for _, b := range binaries {
		d, err := addPlatform(&l, b)
		if err != nil {
			return "", err
		}
		platforms.Manifests = append(platforms.Manifests, d)
	}

	tag := "v" + strings.ReplaceAll(binaries[0].version, "+", "_") // a tag cannot hold the + of +dirty
	name = repository + ":" + tag
	image := l.add(indexType, encode(platforms))
	image.Annotations = map[string]string{"io.containerd.image.name": name, "org.opencontainers.image.ref.name": tag}

	archive, err := l.archive(image, binaries[0].time)
	if err != nil {
		return "", err
	}
	return name, writePublicFile(path, archive)
}

// addPlatform adds the image for one architecture to the layout, and returns the descriptor of its manifest.
func addPlatform(l *layout, b binary) (descriptor, error) {
	layer, err := filesystem(b)
	if err != nil {
		return descriptor{}, err
	}
	var compressed bytes.Buffer
	w := gzip.NewWriter(&compressed)
	_, err = w.Write(layer)
	if err := cmp.Or(err, w.Close()); err != nil {
		return descriptor{}, err
	}

	c := config{
		platform: platform{OS: "linux", Architecture: b.arch},
		Created:  b.time,
		Process: process{
			User: fmt.Sprintf("%d:%[1]d", user),
			// These variables give muster the same default directories as it has when root runs it on a machine.
			Env:        []string{"PATH=/usr/bin", "HOME=/var/lib/muster", "XDG_STATE_HOME=/var/lib"},
			Entrypoint: []string{"/usr/bin/muster"},
			Labels: map[string]string{
				"org.opencontainers.image.version":  b.version,
				"org.opencontainers.image.licenses": "Apache-2.0",
			},
		},
		RootFS: rootFS{Type: "layers", DiffIDs: []string{digest(layer)}},
	}

	configBlob := l.add(configType, encode(c))
	layerBlob := l.add(layerType, compressed.Bytes())
	m := manifest{SchemaVersion: 2, MediaType: manifestType, Config: configBlob, Layers: []descriptor{layerBlob}}
	d := l.add(manifestType, encode(m))
	d.Platform = c.platform
	return d, nil
}

// filesystem returns the image's only layer as an uncompressed tar archive.
func filesystem(b binary) ([]byte, error) {
	program, err := os.ReadFile(b.path)
	if err != nil {
		return nil, err
	}
	return tarOf(b.time, []file{
		{name: "usr/", mode: 0o755},
		{name: "usr/bin/", mode: 0o755},
		{name: "usr/bin/muster", mode: 0o755, content: program},
		{name: "var/", mode: 0o755},
		{name: "var/lib/", mode: 0o755},
		{name: "var/lib/muster/", mode: 0o700, owner: user},
	})
}
