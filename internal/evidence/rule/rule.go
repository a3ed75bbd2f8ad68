// Package rule compiles and evaluates the CEL expressions in a grant, such as `when` and `memberName`.
//
// An expression has one variable, `claims`, which holds the [Claims] of verified evidence. [Compile] turns an
// expression into a [Rule] that returns a bool or a string. The cost of a rule is limited twice: by an estimate when it
// is compiled, and by a counter when it is evaluated.
//
// A rule can also explain itself. [Rule.Clauses] shows which part of a condition is false, and [Rule.Claims] and
// [Rule.Bindings] show which claims the rule reads.
package rule

import (
	"fmt"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/cost"
	"cel.dev/cel-go/ext"
)

const (
	// MaxLength is the maximum number of characters in an expression.
	MaxLength = 16 << 10
	// MaxCost is the maximum cost of one evaluation. One unit is about one operation.
	MaxCost = 100_000
	// assumedSize is the length that the cost estimate assumes for every list and string in the claims. Longer claims
	// are still safe, because MaxCost also applies during evaluation.
	assumedSize = 64

	claimsVariable = "claims"
)

var environment = sync.OnceValues(func() (*cel.Env, error) {
	return cel.NewEnv(
		cel.Variable(claimsVariable, cel.MapType(cel.StringType, cel.DynType)),
		cel.ParserExpressionSizeLimit(MaxLength),
		cel.CrossTypeNumericComparisons(true),
		cel.OptionalTypes(),
		cel.EnableMacroCallTracking(), // lets Clauses convert a part of an expression back to text
		cel.ASTValidators(cel.ValidateRegexLiterals()),
		ext.Strings(),
	)
})

// Rule is a compiled expression that returns a T. It is safe for concurrent use.
type Rule[T bool | string] struct {
	program cel.Program
	ast     *cel.Ast
}

// Compile checks the syntax, the result type and the estimated cost of an expression.
func Compile[T bool | string](expression string) (*Rule[T], error) {
	env, err := environment()
	if err != nil {
		return nil, err
	}
	ast, issues := env.Compile(expression)
	if issues.Err() != nil {
		first := issues.Errors()[0]
		return nil, fmt.Errorf("the CEL does not compile: %s, at column %d", first.Message, first.Location.Column()+1)
	}

	// The type of a claim is dynamic, so Eval checks the result again.
	got, want := ast.OutputType(), celType[T]()
	if !got.IsExactType(want) && !got.IsExactType(cel.DynType) {
		return nil, fmt.Errorf("the CEL returns a value of type %s, but a %s is needed", got, want)
	}

	estimate, err := env.EstimateCost(ast, costEstimator{})
	if err != nil {
		return nil, err
	}
	if estimate.Max > MaxCost {
		return nil, fmt.Errorf("the CEL may cost %d, and the limit is %d: nest fewer loops", estimate.Max, MaxCost)
	}

	program, err := env.Program(ast, cel.CostLimit(MaxCost), cel.EvalOptions(cel.OptOptimize))
	if err != nil {
		return nil, fmt.Errorf("the CEL does not compile: %w", err)
	}
	return &Rule[T]{program: program, ast: ast}, nil
}

// Eval evaluates the rule. Reading a missing claim is an error, and does not count as false.
func (r *Rule[T]) Eval(claims Claims) (T, error) {
	var zero T
	value, _, err := r.program.Eval(map[string]any{claimsVariable: claims.values})
	if err != nil {
		// Shorten the message, because it may quote a claim, and a claim can be as long as the evidence.
		return zero, fmt.Errorf("%.200s", err.Error())
	}

	result, ok := value.Value().(T)
	if !ok {
		return zero, fmt.Errorf("the CEL returns a value of type %s, but a %s is needed",
			value.Type().TypeName(), celType[T]())
	}
	return result, nil
}

func celType[T bool | string]() *cel.Type {
	var zero T
	if _, isBool := any(zero).(bool); isBool {
		return cel.BoolType
	}
	return cel.StringType
}

// costEstimator tells CEL which sizes to assume when it estimates the cost of an expression.
type costEstimator struct{}

// EstimateSize returns the same size for every list and string.
func (costEstimator) EstimateSize(cost.AstNode) *cost.SizeEstimate {
	return &cost.SizeEstimate{Max: assumedSize}
}

// EstimateCallCost sets a size for the value of an optional. Without that, CEL assumes an unlimited size.
func (costEstimator) EstimateCallCost(function, _ string, _ *cost.AstNode, _ []cost.AstNode) *cost.CallEstimate {
	if function != "orValue" && function != "value" && function != "or" {
		return nil
	}
	return &cost.CallEstimate{
		CostEstimate: cost.Estimate{Min: 1, Max: 1},
		ResultSize:   &cost.SizeEstimate{Max: assumedSize},
	}
}
