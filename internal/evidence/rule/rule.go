// Package rule compiles and evaluates the CEL expressions of a grant.
package rule

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/cost"
	"cel.dev/cel-go/ext"
)

const (
	// MaxLength limits an expression's characters.
	MaxLength = 16 << 10
	// MaxCost limits an evaluation, in CEL's units of about one operation.
	MaxCost = 100_000
	// assumedSize is the length of every list and string in the claims, for
	// the estimate at compile time. Longer ones meet MaxCost at evaluation.
	assumedSize = 64
)

var environment = sync.OnceValues(func() (*cel.Env, error) {
	return cel.NewEnv(
		cel.Variable("claims", cel.MapType(cel.StringType, cel.DynType)),
		cel.ParserExpressionSizeLimit(MaxLength),
		cel.CrossTypeNumericComparisons(true),
		cel.OptionalTypes(),
		cel.EnableMacroCallTracking(), // so that a clause can be written out again
		cel.ASTValidators(cel.ValidateRegexLiterals()),
		ext.Strings(),
	)
})

// Claims are what verified evidence says about a machine.
type Claims struct {
	// The issuer chooses their shape, so they have no Go type.
	values map[string]any
	object []byte
}

// JSON returns the object that the claims were read from.
func (c Claims) JSON() []byte { return c.object }

// ParseClaims reads a JSON object. Integers keep all their digits.
func ParseClaims(object []byte) (Claims, error) {
	decoder := json.NewDecoder(bytes.NewReader(object))
	decoder.UseNumber()
	claims := Claims{object: object}
	err := decoder.Decode(&claims.values)
	return claims, err
}

// ClaimsOf returns the claims that a struct's JSON has.
func ClaimsOf[T any](fields T) Claims {
	object, _ := json.Marshal(fields) // claims are strings, and lists and maps of them
	claims, _ := ParseClaims(object)
	return claims
}

// Names returns those of the claims, in order.
func (c Claims) Names() []string { return slices.Sorted(maps.Keys(c.values)) }

// Rule is a compiled expression that gives a T.
type Rule[T bool | string] struct {
	program cel.Program
	ast     *cel.Ast
}

// Compile checks the expression's syntax, type and cost.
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
	if got, want := ast.OutputType(), celType[T](); !got.IsExactType(want) && !got.IsExactType(cel.DynType) {
		return nil, fmt.Errorf("the CEL gives a value of type %s, and a %s is needed", got, want)
	}
	estimate, err := env.EstimateCost(ast, assumedSizes{})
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

// Eval evaluates the rule. A claim that is missing is an error, not false.
func (r *Rule[T]) Eval(claims Claims) (result T, err error) {
	value, _, err := r.program.Eval(map[string]any{"claims": claims.values})
	if err != nil {
		// The text may quote a claim, which can be as long as the evidence.
		return result, fmt.Errorf("%.200s", err.Error())
	}
	result, ok := value.Value().(T)
	if !ok {
		return result, fmt.Errorf("it gives a value of type %s, and a %s is needed", value.Type().TypeName(), celType[T]())
	}
	return result, nil
}

func celType[T bool | string]() *cel.Type {
	if _, ok := any(*new(T)).(bool); ok {
		return cel.BoolType
	}
	return cel.StringType
}

type assumedSizes struct{}

func (assumedSizes) EstimateSize(cost.AstNode) *cost.SizeEstimate {
	return &cost.SizeEstimate{Max: assumedSize}
}

// EstimateCallCost gives an optional's value a size, which CEL would take to be boundless.
func (assumedSizes) EstimateCallCost(function, _ string, _ *cost.AstNode, _ []cost.AstNode) *cost.CallEstimate {
	if function == "orValue" || function == "value" || function == "or" {
		return &cost.CallEstimate{CostEstimate: cost.Estimate{Min: 1, Max: 1}, ResultSize: &cost.SizeEstimate{Max: assumedSize}}
	}
	return nil
}
