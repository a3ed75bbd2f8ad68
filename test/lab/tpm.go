package lab

import (
	"crypto"
	"fmt"
	"net"
	"path/filepath"
	"slices"

	"github.com/google/go-tpm/tpm2"
	"github.com/google/go-tpm/tpm2/transport"
)

// TPMs lists the programs that a test with a TPM needs.
var TPMs = []string{"swtpm", "swtpm_setup"}

// The NV indexes at which a TPM stores its endorsement certificates.
const (
	RSACertificate  tpm2.TPMHandle = 0x01c00002
	P384Certificate tpm2.TPMHandle = 0x01c00016
	// FirstChainIndex is the first of the indexes that hold the intermediate CAs.
	FirstChainIndex tpm2.TPMHandle = 0x01c00100
)

// TPMMaker imitates a TPM manufacturer. It has its own CA, which swtpm's tools manage.
type TPMMaker struct{ dir string }

// NewTPMMaker returns a manufacturer. Its CA is created together with its first TPM.
func NewTPMMaker(t T) TPMMaker {
	dir := t.TempDir()
	ca := WriteFile(t, filepath.Join(dir, "ca.conf"), fmt.Sprintf(
		"statedir = %[1]s\nsigningkey = %[1]s/key.pem\nissuercert = %[1]s/ca.pem\ncertserial = %[1]s/serial\n", dir))
	WriteFile(t, filepath.Join(dir, "setup.conf"),
		"create_certs_tool = swtpm_localca\ncreate_certs_tool_config = "+ca+"\ncreate_certs_tool_options = /dev/null\n")
	return TPMMaker{dir}
}

// CA returns the PEM of the CA that signs the maker's TPMs.
func (m TPMMaker) CA(t T) string { return ReadFile(t, filepath.Join(m.dir, "ca.pem")) }

// TPM is a running swtpm.
type TPM struct {
	*Process
	Socket string
	// control is the socket of swtpm's control channel.
	control string
}

// Start makes a TPM with an RSA and a P-384 endorsement key, and a certificate for each.
func (m TPMMaker) Start(t T) TPM {
	t.Helper()
	dir := t.TempDir()
	config := filepath.Join(m.dir, "setup.conf")
	Cmd("swtpm_setup", "--tpm2", "--tpmstate", dir, "--create-ek-cert", "--config", config).Run(t)
	return startTPM(t, dir)
}

// StartBlankTPM starts a TPM that has no stored keys and no certificates.
func StartBlankTPM(t T) TPM { return startTPM(t, t.TempDir()) }

func startTPM(t T, dir string) TPM {
	t.Helper()
	tpm := TPM{Socket: SocketPath(t), control: SocketPath(t)}
	tpm.Process = Cmd("swtpm", "socket", "--tpm2", "--tpmstate", "dir="+dir, "--ctrl", "type=unixio,path="+tpm.control,
		"--server", "type=unixio,path="+tpm.Socket, "--flags", "not-need-init,startup-clear").Start(t)
	tpm.Await(t, "the TPM", func() error {
		conn, err := net.Dial("unix", tpm.Socket)
		if err == nil {
			err = conn.Close()
		}
		return err
	})
	return tpm
}

// Use runs commands on the TPM.
func (tpm TPM) Use(t T, job func(transport.TPM) error) {
	t.Helper()
	conn, err := net.Dial("unix", tpm.Socket)
	check(t, err)
	defer conn.Close()
	check(t, job(transport.FromReadWriter(conn)))
}

// RSAKey returns the public part of the RSA endorsement key.
func (tpm TPM) RSAKey(t T) (key crypto.PublicKey) {
	t.Helper()
	tpm.Use(t, func(conn transport.TPM) error {
		template := tpm2.New2B(tpm2.RSAEKTemplate)
		created, err := tpm2.CreatePrimary{PrimaryHandle: tpm2.TPMRHEndorsement, InPublic: template}.Execute(conn)
		check(t, err)
		public, err := created.OutPublic.Contents()
		check(t, err)
		key, err = tpm2.Pub(*public)
		check(t, err)
		_, err = tpm2.FlushContext{FlushHandle: created.ObjectHandle}.Execute(conn)
		return err
	})
	return key
}

// SetCertificate creates an NV index or replaces its content, as a TPM's manufacturer could. If content is nil, it
// removes the index.
func (tpm TPM) SetCertificate(t T, index tpm2.TPMHandle, content []byte) {
	t.Helper()
	tpm.SetIndex(t, index, content, tpm2.TPMANV{AuthRead: true})
}

// SetIndex is like [TPM.SetCertificate], but the attributes say who may read the index.
func (tpm TPM) SetIndex(t T, index tpm2.TPMHandle, content []byte, attributes tpm2.TPMANV) {
	t.Helper()
	attributes.PPWrite, attributes.NoDA, attributes.PlatformCreate = true, true, true
	tpm.Use(t, func(conn transport.TPM) error {
		named := func() tpm2.NamedHandle {
			read, err := tpm2.NVReadPublic{NVIndex: index}.Execute(conn)
			check(t, err)
			return tpm2.NamedHandle{Handle: index, Name: read.NVName}
		}
		if _, err := (tpm2.NVReadPublic{NVIndex: index}).Execute(conn); err == nil {
			_, err = tpm2.NVUndefineSpace{AuthHandle: tpm2.TPMRHPlatform, NVIndex: named()}.Execute(conn)
			check(t, err)
		}
		if content == nil {
			return nil
		}

		_, err := tpm2.NVDefineSpace{AuthHandle: tpm2.TPMRHPlatform, PublicInfo: tpm2.New2B(tpm2.TPMSNVPublic{
			NVIndex:    index,
			NameAlg:    tpm2.TPMAlgSHA256,
			DataSize:   uint16(len(content)), //nolint:gosec // A TPM refuses sizes far below this type's limit.
			Attributes: attributes,
		})}.Execute(conn)

		offset := uint16(0)
		for chunk := range slices.Chunk(content, 512) {
			check(t, err)
			_, err = tpm2.NVWrite{
				AuthHandle: tpm2.TPMRHPlatform,
				NVIndex:    named(),
				Data:       tpm2.TPM2BMaxNVBuffer{Buffer: chunk},
				Offset:     offset,
			}.Execute(conn)
			offset += 512
		}
		return err
	})
}
