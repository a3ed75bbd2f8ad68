package lab

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"net"
	"time"

	"github.com/google/go-tpm/tpm2"
	"github.com/google/go-tpm/tpm2/transport"
)

// Extend measures data into a PCR of the SHA-256 bank.
func (tpm TPM) Extend(t T, pcr uint8, data string) {
	t.Helper()
	digest := sha256.Sum256([]byte(data))
	tpm.Use(t, func(conn transport.TPM) error {
		_, err := tpm2.PCRExtend{
			PCRHandle: tpm2.AuthHandle{Handle: tpm2.TPMHandle(pcr), Auth: tpm2.PasswordAuth(nil)},
			Digests:   tpm2.TPMLDigestValues{Digests: []tpm2.TPMTHA{{HashAlg: tpm2.TPMAlgSHA256, Digest: digest[:]}}},
		}.Execute(conn)
		return err
	})
}

// PCR returns the value of a PCR of the SHA-256 bank, in the form that claims.pcrs has.
func (tpm TPM) PCR(t T, pcr uint8) (value string) {
	t.Helper()
	tpm.Use(t, func(conn transport.TPM) error {
		read, err := tpm2.PCRRead{PCRSelectionIn: tpm2.TPMLPCRSelection{PCRSelections: []tpm2.TPMSPCRSelection{
			{Hash: tpm2.TPMAlgSHA256, PCRSelect: tpm2.PCClientCompatible.PCRs(uint(pcr))},
		}}}.Execute(conn)
		check(t, err)
		value = hex.EncodeToString(read.PCRValues.Digests[0].Buffer)
		return nil
	})
	return value
}

// Reboot does to the TPM what a machine's reboot does. The PCRs get their initial values, and the reset count rises.
// The keys and the socket stay the same.
func (tpm TPM) Reboot(t T) {
	t.Helper()
	tpm.cyclePower(t, tpm2.TPMSUClear)
}

// Resume does to the TPM what a suspend to RAM and a resume do. PCRs 0 to 15 keep their values, and the restart count
// rises.
func (tpm TPM) Resume(t T) {
	t.Helper()
	tpm.cyclePower(t, tpm2.TPMSUState)
}

// cyclePower uses one connection for all steps. swtpm serves one connection at a time, so no other client sees the TPM
// before it has started.
func (tpm TPM) cyclePower(t T, mode tpm2.TPMSU) {
	t.Helper()
	tpm.Use(t, func(conn transport.TPM) error {
		_, err := tpm2.Shutdown{ShutdownType: mode}.Execute(conn)
		check(t, err)
		check(t, tpm.powerOn())
		_, err = tpm2.Startup{StartupType: mode}.Execute(conn)
		return err
	})
}

// powerOn sends CMD_INIT on the control channel, as qemu does when it resets a guest.
func (tpm TPM) powerOn() error {
	const cmdInit, noFlags = 2, 0

	conn, err := net.Dial("unix", tpm.control)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(time.Minute)); err != nil {
		return err
	}

	if err := binary.Write(conn, binary.BigEndian, []uint32{cmdInit, noFlags}); err != nil {
		return err
	}
	var result uint32
	if err := binary.Read(conn, binary.BigEndian, &result); err != nil {
		return err
	}
	if result != 0 {
		return fmt.Errorf("swtpm answered CMD_INIT with error %#x", result)
	}
	return nil
}
