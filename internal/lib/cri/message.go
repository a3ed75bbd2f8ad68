package cri

import (
	"errors"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// The numbers of the fields in runtime.v1's api.proto.
const (
	statusResponseStatus protowire.Number = 1
	statusConditions     protowire.Number = 1

	conditionType    protowire.Number = 1
	conditionStatus  protowire.Number = 2
	conditionReason  protowire.Number = 3
	conditionMessage protowire.Number = 4

	listResponseItems protowire.Number = 1
	sandboxID         protowire.Number = 1
	requestSandboxID  protowire.Number = 1
)

var errMalformed = errors.New("its answer is not a valid CRI message")

// message is an encoded protocol buffer.
type message []byte

// codec makes gRPC send and receive a message as it is.
type codec struct{}

func (codec) Name() string { return "proto" }

func (codec) Marshal(v any) ([]byte, error) { return *v.(*message), nil }

func (codec) Unmarshal(data []byte, v any) error {
	*v.(*message) = slices.Clone(data)
	return nil
}

// fields holds the values of a message by field number. A string or a nested message has no length prefix, and a
// number is in its wire format.
type fields map[protowire.Number][]message

func (m message) decode() (fields, error) {
	decoded := fields{}
	for len(m) > 0 {
		number, kind, length := protowire.ConsumeField(m)
		if length < 0 {
			return nil, errMalformed
		}

		_, _, tagLength := protowire.ConsumeTag(m)
		value := m[tagLength:length]
		if kind == protowire.BytesType {
			value, _ = protowire.ConsumeBytes(value)
		}
		decoded[number] = append(decoded[number], value)
		m = m[length:]
	}
	return decoded, nil
}

// last returns the value of a field that is not repeated, or nil if the field is missing.
func (f fields) last(number protowire.Number) message {
	values := f[number]
	if len(values) == 0 {
		return nil
	}
	return values[len(values)-1]
}

// condition is a RuntimeCondition.
type condition struct {
	kind, reason, message string
	isTrue                bool
}

// decodeConditions reads a StatusResponse.
func decodeConditions(response message) ([]condition, error) {
	outer, err := response.decode()
	if err != nil {
		return nil, err
	}
	runtimeStatus, err := outer.last(statusResponseStatus).decode()
	if err != nil {
		return nil, err
	}

	var conditions []condition
	for _, item := range runtimeStatus[statusConditions] {
		f, err := item.decode()
		if err != nil {
			return nil, err
		}
		value, _ := protowire.ConsumeVarint(f.last(conditionStatus)) // A missing value gives 0, which is false.
		conditions = append(conditions, condition{
			kind:    string(f.last(conditionType)),
			reason:  string(f.last(conditionReason)),
			message: string(f.last(conditionMessage)),
			isTrue:  value != 0,
		})
	}
	return conditions, nil
}

// decodePodIDs reads a ListPodSandboxResponse.
func decodePodIDs(response message) ([]string, error) {
	list, err := response.decode()
	if err != nil {
		return nil, err
	}

	var ids []string
	for _, item := range list[listResponseItems] {
		sandbox, err := item.decode()
		if err != nil {
			return nil, err
		}
		ids = append(ids, string(sandbox.last(sandboxID)))
	}
	return ids, nil
}

// encodePodID returns a StopPodSandboxRequest, which has the same form as a RemovePodSandboxRequest.
func encodePodID(id string) message {
	return protowire.AppendString(protowire.AppendTag(nil, requestSandboxID, protowire.BytesType), id)
}
