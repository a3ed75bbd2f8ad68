package p11kit

import "fmt"

// The numbers in this file come from the PKCS #11 standard.

const (
	attributeClass   = 0x000
	attributeLabel   = 0x003
	attributeKeyType = 0x100
	attributeID      = 0x102
)

// Class is the class of an object.
type Class uint64

// The values of [Class] that muster uses.
const (
	PrivateKey Class = 3
	SecretKey  Class = 4
)

// KeyType is the algorithm of a key.
type KeyType uint64

// The values of [KeyType] that muster uses.
const (
	KeyRSA KeyType = 0x00
	KeyEC  KeyType = 0x03
	KeyAES KeyType = 0x1f
)

// Mechanism is an algorithm that a token runs.
type Mechanism uint32

// The values of [Mechanism] that muster uses. None of them has a parameter, so every p11-kit can pass them on.
const (
	RSAPKCS Mechanism = 0x0001
	ECDSA   Mechanism = 0x1041
	AESECB  Mechanism = 0x1081
)

// TokenFlags describe the state of a token.
type TokenFlags uint64

// The bits of [TokenFlags] that muster uses.
const (
	LoginRequired    TokenFlags = 1 << 2
	TokenInitialized TokenFlags = 1 << 10
	// PINFinalTry means that one more wrong PIN locks the token.
	PINFinalTry TokenFlags = 1 << 17
	PINLocked   TokenFlags = 1 << 18
)

// ReturnValue is the error code with which a module refuses a call.
type ReturnValue uint64

// The values of [ReturnValue] that muster acts on.
const (
	ErrKeyHandleInvalid        ReturnValue = 0x060
	ErrKeyTypeInconsistent     ReturnValue = 0x063
	ErrKeyFunctionNotPermitted ReturnValue = 0x068
	ErrMechanismInvalid        ReturnValue = 0x070
	ErrObjectHandleInvalid     ReturnValue = 0x082
	ErrPINIncorrect            ReturnValue = 0x0a0
	ErrPINInvalid              ReturnValue = 0x0a1
	ErrPINLenRange             ReturnValue = 0x0a2
	ErrPINExpired              ReturnValue = 0x0a3
	ErrPINLocked               ReturnValue = 0x0a4
	ErrTokenNotPresent         ReturnValue = 0x0e0
	ErrTokenNotRecognized      ReturnValue = 0x0e1
	ErrUserAlreadyLoggedIn     ReturnValue = 0x100
)

var returnValueNames = map[ReturnValue]string{ //nolint:gosec // These are the names of errors.
	0x005:                      "CKR_GENERAL_ERROR",
	0x006:                      "CKR_FUNCTION_FAILED",
	0x030:                      "CKR_DEVICE_ERROR",
	0x032:                      "CKR_DEVICE_REMOVED",
	0x0b3:                      "CKR_SESSION_HANDLE_INVALID",
	0x101:                      "CKR_USER_NOT_LOGGED_IN",
	ErrKeyHandleInvalid:        "CKR_KEY_HANDLE_INVALID",
	ErrKeyTypeInconsistent:     "CKR_KEY_TYPE_INCONSISTENT",
	ErrKeyFunctionNotPermitted: "CKR_KEY_FUNCTION_NOT_PERMITTED",
	ErrMechanismInvalid:        "CKR_MECHANISM_INVALID",
	ErrObjectHandleInvalid:     "CKR_OBJECT_HANDLE_INVALID",
	ErrPINIncorrect:            "CKR_PIN_INCORRECT",
	ErrPINInvalid:              "CKR_PIN_INVALID",
	ErrPINLenRange:             "CKR_PIN_LEN_RANGE",
	ErrPINExpired:              "CKR_PIN_EXPIRED",
	ErrPINLocked:               "CKR_PIN_LOCKED",
	ErrTokenNotPresent:         "CKR_TOKEN_NOT_PRESENT",
	ErrTokenNotRecognized:      "CKR_TOKEN_NOT_RECOGNIZED",
}

// Error returns the standard's name for the value, or else its number.
func (v ReturnValue) Error() string {
	if name, known := returnValueNames[v]; known {
		return name
	}
	return fmt.Sprintf("PKCS #11 error %#x", uint64(v))
}
