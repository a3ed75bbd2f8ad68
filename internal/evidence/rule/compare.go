package rule

import (
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
)

// Comparison is a place where a rule compares a claim with a constant string.
type Comparison struct {
	Path  []string
	Value string
	// Excludes is true if the operator is !=.
	Excludes bool
}

// Paths returns the path of each claim that the rule reads.
func (r *Rule[T]) Paths() [][]string { return claimPaths(ast.NavigateAST(r.ast.NativeRep())) }

// Comparisons returns the rule's comparisons with ==, != and in. A list after `in` gives one for each of its strings.
func (r *Rule[T]) Comparisons() []Comparison {
	var all []Comparison
	for _, e := range ast.MatchDescendants(ast.NavigateAST(r.ast.NativeRep()), ast.KindMatcher(ast.CallKind)) {
		operands := e.AsCall().Args()
		switch operator := e.AsCall().FunctionName(); operator {
		case operators.Equals, operators.NotEquals:
			excludes := operator == operators.NotEquals
			all = appendComparison(all, operands[0], operands[1], excludes)
			all = appendComparison(all, operands[1], operands[0], excludes)
		case operators.In:
			if operands[1].Kind() == ast.ListKind {
				for _, element := range operands[1].AsList().Elements() {
					all = appendComparison(all, operands[0], element, false)
				}
			}
		}
	}
	return all
}

// appendComparison adds nothing unless the operands are a claim and a constant string.
func appendComparison(all []Comparison, claim, constant ast.Expr, excludes bool) []Comparison {
	path, isClaim := asClaimPath(claim)
	if !isClaim || constant.Kind() != ast.LiteralKind {
		return all
	}
	value, isString := constant.AsLiteral().Value().(string)
	if !isString {
		return all
	}
	return append(all, Comparison{Path: path, Value: value, Excludes: excludes})
}
