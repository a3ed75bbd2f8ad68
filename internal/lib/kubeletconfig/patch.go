package kubeletconfig

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	kubelet "k8s.io/kubelet/config/v1beta1"
	kubeyaml "sigs.k8s.io/yaml"

	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/manifest"
	"github.com/muster-k8s/muster/internal/lib/textfile"
)

// MaxPatchBytes limits the size of a patch.
const MaxPatchBytes = 16 << 10

// protectedFields say which credentials the kubelet uses, and whom it lets in. A patch must neither set nor remove
// them.
var protectedFields = []string{
	"tlsCertFile", "tlsPrivateKeyFile", "rotateCertificates", "serverTLSBootstrap",
	"authentication.x509", "authentication.anonymous", "authentication.webhook.enabled", "authorization.mode",
}

// fixedFields may be in a patch, but only with these values.
var fixedFields = map[string]string{"apiVersion": kubelet.SchemeGroupVersion.String(), "kind": "KubeletConfiguration"}

// Problem is a mistake in a patch.
type Problem struct {
	// Field is a path such as "authentication.x509". It is empty for the patch as a whole.
	Field   string
	Message string
}

func (p Problem) Error() string { return strings.TrimPrefix(p.Field+": "+p.Message, ": ") }

// ParsePatch reads a patch in JSON. It does not check the fields, because the patch may be for a later kubelet.
func ParsePatch(patch json.RawMessage) (*Config, error) {
	if len(patch) == 0 {
		return Parse("{}")
	}

	// Converting to YAML gives the merged file the usual style, without JSON's braces and quotes.
	text, err := kubeyaml.JSONToYAML(patch)
	if err != nil {
		return nil, err
	}
	return Parse(string(text))
}

// ReadPatch reads and checks a patch in a YAML or JSON file. Relative paths in the patch start at the file's directory.
func ReadPatch(path string) (*Config, error) {
	text, err := textfile.ReadFile(path, MaxPatchBytes)
	if err != nil {
		return nil, err
	}
	document, err := manifest.ParseOne(path, text)
	if errors.Is(err, manifest.ErrEmpty) {
		return nil, fmt.Errorf("%w; for no settings, write {}", err)
	}
	if err != nil {
		return nil, err
	}

	var raw json.RawMessage
	if err := manifest.Decode(document, &raw); err != nil {
		return nil, err
	}
	var errs []error
	for _, problem := range CheckPatch(raw) {
		errs = append(errs, fmt.Errorf("%s: %w", document.Position(problem.Field), problem))
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}

	patch, err := ParsePatch(raw)
	if err != nil {
		return nil, err
	}
	dir, err := filepath.Abs(filepath.Dir(path))
	patch.ResolvePaths(dir)
	return patch, err
}

// CheckPatch returns the mistakes in a patch: unknown fields, values of the wrong type, and changes to the kubelet's
// credentials. Only the kubelet can tell whether a well-formed value, such as the name of a feature gate, is valid.
func CheckPatch(patch json.RawMessage) []Problem {
	if len(patch) > MaxPatchBytes {
		return []Problem{{Message: "it is larger than the limit of " + display.Size(MaxPatchBytes)}}
	}

	var c patchChecker
	c.checkObject("", patch, reflect.TypeFor[kubelet.KubeletConfiguration]())
	return c.problems[:min(len(c.problems), manifest.MaxErrors)]
}

// patchChecker compares a patch with the Go type of a KubeletConfiguration. Decoding the whole patch at once would not
// work, because null is valid for every field of a patch, but not for every type.
type patchChecker struct {
	problems []Problem
}

func (c *patchChecker) fail(field, format string, args ...any) {
	c.problems = append(c.problems, Problem{Field: field, Message: fmt.Sprintf(format, args...)})
}

func (c *patchChecker) checkValue(field string, value json.RawMessage, t reflect.Type) {
	removes := string(value) == "null"
	if isProtected(field, removes) {
		c.fail(field, "a patch must not change the kubelet's credentials or its access control: leave this field out")
		return
	}
	if fixed, isFixed := fixedFields[field]; isFixed && string(value) != `"`+fixed+`"` {
		c.fail(field, "it must be %s, or be left out", fixed)
		return
	}
	if removes {
		return
	}

	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	switch {
	case reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]()):
		c.checkScalar(field, value, t)
	case t.Kind() == reflect.Struct || t.Kind() == reflect.Map:
		c.checkObject(field, value, t)
	case t.Kind() == reflect.Slice:
		c.checkList(field, value, t)
	default:
		c.checkScalar(field, value, t)
	}
}

// isProtected reports whether a field is protected. Removing a parent of a protected field counts too.
func isProtected(field string, removes bool) bool {
	return slices.ContainsFunc(protectedFields, func(protected string) bool {
		return field == protected || (removes && strings.HasPrefix(protected, field+"."))
	})
}

// checkObject checks the value of a struct or a map.
func (c *patchChecker) checkObject(field string, value json.RawMessage, t reflect.Type) {
	var entries map[string]json.RawMessage
	if json.Unmarshal(value, &entries) != nil {
		c.fail(field, "it must be a mapping of fields, as in `name: value`")
		return
	}

	known := fieldTypes(t)
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		entry := strings.TrimPrefix(fmt.Sprintf("%s.%.70s", field, key), ".")
		switch {
		case t.Kind() == reflect.Map:
			c.checkValue(entry, entries[key], t.Elem())
		case known[key] != nil:
			c.checkValue(entry, entries[key], known[key])
		case len(c.problems) < manifest.MaxErrors:
			nearest := manifest.Nearest(key, slices.Sorted(maps.Keys(known)))
			c.fail(entry, "unknown field; the nearest one that the kubelet knows is %q", nearest)
		}
	}
}

func (c *patchChecker) checkList(field string, value json.RawMessage, t reflect.Type) {
	var items []json.RawMessage
	if json.Unmarshal(value, &items) != nil {
		c.fail(field, "it must be a list, as in [a, b]")
		return
	}
	for i, item := range items {
		c.checkValue(fmt.Sprintf("%s[%d]", field, i), item, t.Elem())
	}
}

func (c *patchChecker) checkScalar(field string, value json.RawMessage, t reflect.Type) {
	target := reflect.New(t)
	if json.Unmarshal(value, target.Interface()) == nil {
		return
	}

	expected := "a valid " + strings.ToLower(t.Name())
	switch scalar := target.Elem(); {
	case t.Kind() == reflect.String:
		expected = "text: put it in quotes"
	case t.Kind() == reflect.Bool:
		expected = "true or false"
	case scalar.CanInt() || scalar.CanUint():
		expected = "a whole number in the range of " + t.Kind().String()
	case scalar.CanFloat():
		expected = "a number"
	}
	c.fail(field, "the value is %.70s, but it must be %s", value, expected)
}

// fieldTypes returns the type of each field of a struct, by its JSON name. It returns nil for any other type.
func fieldTypes(t reflect.Type) map[string]reflect.Type {
	if t.Kind() != reflect.Struct {
		return nil
	}

	types := map[string]reflect.Type{}
	for _, field := range reflect.VisibleFields(t) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name != "" && name != "-" {
			types[name] = field.Type
		}
	}
	return types
}
