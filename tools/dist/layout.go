package main

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
	"time"
)

// This file defines the parts of the OCI image specification that an image with one layer needs.

const (
	indexType    = "application/vnd.oci.image.index.v1+json"
	manifestType = "application/vnd.oci.image.manifest.v1+json"
	configType   = "application/vnd.oci.image.config.v1+json"
	layerType    = "application/vnd.oci.image.layer.v1.tar+gzip"
)

type descriptor struct {
	MediaType   string            `json:"mediaType"`
	Digest      string            `json:"digest"`
	Size        int               `json:"size"`
	Platform    platform          `json:"platform,omitzero"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

type platform struct {
	OS           string `json:"os"`
	Architecture string `json:"architecture"`
}

type index struct {
	SchemaVersion int          `json:"schemaVersion"`
	MediaType     string       `json:"mediaType"`
	Manifests     []descriptor `json:"manifests"`
}

type manifest struct {
	SchemaVersion int          `json:"schemaVersion"`
	MediaType     string       `json:"mediaType"`
	Config        descriptor   `json:"config"`
	Layers        []descriptor `json:"layers"`
}

type config struct {
	platform
	Created time.Time `json:"created"`
	Process process   `json:"config"`
	RootFS  rootFS    `json:"rootfs"`
}

type process struct {
	User       string
	Env        []string
	Entrypoint []string
	Labels     map[string]string
}

type rootFS struct {
	Type    string   `json:"type"`
	DiffIDs []string `json:"diff_ids"`
}

// file is an entry of a tar archive. A name that ends in "/" is a directory.
type file struct {
	name    string
	mode    int64
	owner   int
	content []byte
}

// layout holds the blobs of an OCI image archive.
type layout []file

// add stores a blob under its digest, and returns the descriptor that refers to the blob.
func (l *layout) add(mediaType string, blob []byte) descriptor {
	d := descriptor{MediaType: mediaType, Digest: digest(blob), Size: len(blob)}
	*l = append(*l, file{name: "blobs/" + strings.Replace(d.Digest, ":", "/", 1), mode: 0o644, content: blob})
	return d
}

// archive returns the layout as a tar archive whose index lists only the given image.
func (l layout) archive(image descriptor, modified time.Time) ([]byte, error) {
	top := index{SchemaVersion: 2, MediaType: indexType, Manifests: []descriptor{image}}
	return tarOf(modified, append([]file{
		{name: "oci-layout", mode: 0o644, content: []byte(`{"imageLayoutVersion":"1.0.0"}`)},
		{name: "index.json", mode: 0o644, content: encode(top)},
		{name: "blobs/", mode: 0o755},
		{name: "blobs/sha256/", mode: 0o755},
	}, l...))
}

func encode[T index | manifest | config](document T) []byte {
	content, _ := json.Marshal(document) // these types always encode
	return content
}

func digest(blob []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(blob)) }

func tarOf(modified time.Time, files []file) ([]byte, error) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, f := range files {
		header := &tar.Header{
			Name:    f.name,
			Mode:    f.mode,
			Uid:     f.owner,
			Gid:     f.owner,
			Size:    int64(len(f.content)),
			ModTime: modified,
		}
		if err := w.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := w.Write(f.content); err != nil {
			return nil, err
		}
	}
	err := w.Close()
	return archive.Bytes(), err
}
