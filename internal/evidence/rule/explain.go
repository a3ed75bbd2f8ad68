package rule

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
)

// Clause is one of the conditions that a rule joins with &&, and how it fared.
type Clause struct {
	Expression string `json:"expression"`
	Holds      bool   `json:"holds"`
	Error      string `json:"error,omitempty"`
	// Readings are the claims that it reads.
	Readings []Reading `json:"readings,omitempty"`
}

// Reading is a claim's path, and its value as JSON, or "missing".
type Reading struct {
	Claim string `json:"claim"`
	Value string `json:"value"`
}

func (c Clause) String() string {
	s := fmt.Sprintf("%s is %t", c.Expression, c.Holds)
	if c.Error != "" {
		s = c.Expression + " failed: " + c.Error
	}
	for _, r := range c.Readings {
		s += fmt.Sprintf("; claims.%s is %.200s", r.Claim, r.Value)
	}
	return s
}

// Clauses evaluates each clause of a condition by itself.
func (r *Rule[T]) Clauses(claims Claims) (clauses []Clause) {
	whole := r.ast.NativeRep()
	for _, part := range conjuncts(whole.Expr()) {
		var c Clause
		var compiled *Rule[bool]
		var err error
		if c.Expression, err = cel.ExprToString(part, whole.SourceInfo()); err == nil {
			compiled, err = Compile[bool](c.Expression)
		}
		if err == nil {
			c.Holds, err = compiled.Eval(claims)
		}
		if err != nil {
			c.Error = err.Error()
		}
		for _, path := range paths(ast.NavigateExpr(whole, part)) {
			if reading := claims.read(path); len(path) > 0 && !slices.Contains(c.Readings, reading) {
				c.Readings = append(c.Readings, reading)
			}
		}
		clauses = append(clauses, c)
	}
	return clauses
}

// Claims names those that the rule reads.
func (r *Rule[T]) Claims() (names []string) {
	for _, path := range paths(ast.NavigateAST(r.ast.NativeRep())) {
		if len(path) > 0 && !slices.Contains(names, path[0]) {
			names = append(names, path[0])
		}
	}
	return names
}

// Binding is a claim that is a string, by its path.
type Binding struct {
	Path  []string
	Value string
}

// Bindings returns the claims that decide the rule's result: any others that
// agree in these give the same. It fails unless they are all strings.
func (r *Rule[T]) Bindings(claims Claims) (all []Binding, err error) {
	for _, path := range paths(ast.NavigateAST(r.ast.NativeRep())) {
		b := Binding{Path: path}
		if reading := claims.read(path); !strings.HasPrefix(reading.Value, `"`) || json.Unmarshal([]byte(reading.Value), &b.Value) != nil {
			return nil, fmt.Errorf("it reads %s, which is missing or not a string", strings.Join(append([]string{"claims"}, path...), "."))
		}
		all = append(all, b)
	}
	return all, nil
}

func conjuncts(e ast.Expr) (all []ast.Expr) {
	if e.Kind() != ast.CallKind || e.AsCall().FunctionName() != operators.LogicalAnd {
		return []ast.Expr{e}
	}
	for _, operand := range e.AsCall().Args() {
		all = append(all, conjuncts(operand)...)
	}
	return all
}

// paths returns each fixed path into the claims that an expression takes. Any
// other use of them counts as the empty path.
func paths(e ast.NavigableExpr) (all [][]string) {
	if path, ok := pathOf(e); ok {
		return [][]string{path}
	}
	for _, child := range e.Children() {
		all = append(all, paths(child)...)
	}
	return all
}

func pathOf(e ast.Expr) (path []string, ok bool) {
	switch e.Kind() {
	case ast.IdentKind:
		return nil, e.AsIdent() == "claims"
	case ast.SelectKind:
		path, ok = pathOf(e.AsSelect().Operand())
		return append(path, e.AsSelect().FieldName()), ok
	case ast.CallKind:
		call := e.AsCall()
		if slices.Contains([]string{operators.Index, operators.OptIndex, operators.OptSelect}, call.FunctionName()) && call.Args()[1].Kind() == ast.LiteralKind {
			key, isString := call.Args()[1].AsLiteral().Value().(string)
			path, ok = pathOf(call.Args()[0])
			return append(path, key), ok && isString
		}
	}
	return nil, false
}

func (c Claims) read(path []string) Reading {
	reading := Reading{Claim: strings.Join(path, "."), Value: "missing"}
	var value any = c.values
	for _, key := range path {
		object, _ := value.(map[string]any)
		var found bool
		if value, found = object[key]; !found {
			return reading
		}
	}
	var encoded strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // it came from JSON
	reading.Value = strings.TrimSpace(encoded.String())
	return reading
}

// Readings returns every claim, with objects taken apart.
func (c Claims) Readings() (all []Reading) {
	var walk func(path []string, object map[string]any)
	walk = func(path []string, object map[string]any) {
		for _, key := range slices.Sorted(maps.Keys(object)) {
			if inner, _ := object[key].(map[string]any); len(inner) > 0 {
				walk(append(path, key), inner)
			} else {
				all = append(all, c.read(append(path, key)))
			}
		}
	}
	walk(nil, c.values)
	return all
}
