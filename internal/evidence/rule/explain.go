package rule

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
)

// Clause is one of the conditions that a rule joins with &&, together with its result.
type Clause struct {
	Expression string `json:"expression"`
	Holds      bool   `json:"holds"`
	Error      string `json:"error,omitempty"`
	// Readings are the claims that the clause reads.
	Readings []Reading `json:"readings,omitempty"`
}

// String describes the result of the clause and the claims that it read, on one line.
func (c Clause) String() string {
	text := fmt.Sprintf("%s is %t", c.Expression, c.Holds)
	if c.Error != "" {
		text = c.Expression + " failed: " + c.Error
	}
	for _, reading := range c.Readings {
		text += fmt.Sprintf("; claims.%s is %.200s", reading.Claim, reading.Value)
	}
	return text
}

// Clauses splits a condition at each top-level &&, and evaluates each part separately.
func (r *Rule[T]) Clauses(claims Claims) []Clause {
	whole := r.ast.NativeRep()

	var clauses []Clause
	for _, part := range splitAtAnd(whole.Expr()) {
		var clause Clause
		var err error
		clause.Expression, err = cel.ExprToString(part, whole.SourceInfo())
		if err == nil {
			clause.Holds, err = evalCondition(clause.Expression, claims)
		}
		if err != nil {
			clause.Error = err.Error()
		}

		for _, path := range claimPaths(ast.NavigateExpr(whole, part)) {
			reading := claims.read(path)
			if len(path) > 0 && !slices.Contains(clause.Readings, reading) {
				clause.Readings = append(clause.Readings, reading)
			}
		}
		clauses = append(clauses, clause)
	}
	return clauses
}

func evalCondition(expression string, claims Claims) (bool, error) {
	condition, err := Compile[bool](expression)
	if err != nil {
		return false, err
	}
	return condition.Eval(claims)
}

// Claims returns the names of the top-level claims that the rule reads.
func (r *Rule[T]) Claims() []string {
	var names []string
	for _, path := range claimPaths(ast.NavigateAST(r.ast.NativeRep())) {
		if len(path) > 0 && !slices.Contains(names, path[0]) {
			names = append(names, path[0])
		}
	}
	return names
}

// Binding is the path and the value of a claim that is a string.
type Binding struct {
	Path  []string
	Value string
}

// Bindings returns every claim that the rule reads, with its value. The rule gives the same result for any other claims
// that have these values. Bindings fails if one of the claims is missing or is not a string.
func (r *Rule[T]) Bindings(claims Claims) ([]Binding, error) {
	var bindings []Binding
	for _, path := range claimPaths(ast.NavigateAST(r.ast.NativeRep())) {
		binding := Binding{Path: path}
		encoded := claims.read(path).Value
		if !strings.HasPrefix(encoded, `"`) || json.Unmarshal([]byte(encoded), &binding.Value) != nil {
			name := strings.Join(append([]string{claimsVariable}, path...), ".")
			return nil, fmt.Errorf("the rule reads %s, which is missing or not a string", name)
		}
		bindings = append(bindings, binding)
	}
	return bindings, nil
}

// splitAtAnd returns the operands of a chain of && operators. Any other expression is a single operand.
func splitAtAnd(e ast.Expr) []ast.Expr {
	if e.Kind() != ast.CallKind || e.AsCall().FunctionName() != operators.LogicalAnd {
		return []ast.Expr{e}
	}
	var operands []ast.Expr
	for _, operand := range e.AsCall().Args() {
		operands = append(operands, splitAtAnd(operand)...)
	}
	return operands
}

// claimPaths returns the path of each claim that an expression reads. For example, claims.tags["pool"] has the path
// [tags pool]. A path ends before the first key that is not a constant, so claims[key] has the empty path.
func claimPaths(e ast.NavigableExpr) [][]string {
	if path, ok := asClaimPath(e); ok {
		return [][]string{path}
	}
	var paths [][]string
	for _, child := range e.Children() {
		paths = append(paths, claimPaths(child)...)
	}
	return paths
}

// lookupOperators are the operators of x[key], x[?key] and x.?key.
var lookupOperators = []string{operators.Index, operators.OptIndex, operators.OptSelect}

// asClaimPath returns the path, if the whole expression is the claims variable followed by constant keys.
func asClaimPath(e ast.Expr) (path []string, ok bool) {
	switch e.Kind() {
	case ast.IdentKind:
		return nil, e.AsIdent() == claimsVariable

	case ast.SelectKind:
		path, ok = asClaimPath(e.AsSelect().Operand())
		return append(path, e.AsSelect().FieldName()), ok

	case ast.CallKind:
		call := e.AsCall()
		if slices.Contains(lookupOperators, call.FunctionName()) && call.Args()[1].Kind() == ast.LiteralKind {
			key, isString := call.Args()[1].AsLiteral().Value().(string)
			path, ok = asClaimPath(call.Args()[0])
			return append(path, key), ok && isString
		}
	}
	return nil, false
}
