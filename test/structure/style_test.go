package structure

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/muster-k8s/muster/test/must"
)

const (
	repositoryRoot     = "../.."
	maxMethods         = 40
	maxInternalEntries = 12

	// The public client has one method for each call of the admin API. All of them are released, so none can be
	// removed.
	publicClient        = "../../client: client.Client"
	publicClientMethods = 42
)

// forEachFile parses every Go file in the repository, tests included.
func forEachFile(t *testing.T, visit func(positions *token.FileSet, path string, file *ast.File)) {
	t.Helper()
	positions := token.NewFileSet()
	err := filepath.WalkDir(repositoryRoot, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") {
			return err
		}

		file, err := parser.ParseFile(positions, path, nil, parser.ParseComments|parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		visit(positions, path, file)
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

// identifiers returns the names that occur in the nodes, in order.
func identifiers[Node ast.Node](nodes ...Node) []string {
	var names []string
	for _, node := range nodes {
		for child := range ast.Preorder(node) {
			if identifier, ok := child.(*ast.Ident); ok {
				names = append(names, identifier.Name)
			}
		}
	}
	return names
}

func TestInternalHasFewEntries(t *testing.T) {
	entries := must.Get(os.ReadDir(filepath.Join(repositoryRoot, "internal")))
	if len(entries) > maxInternalEntries {
		t.Errorf("internal has %d entries, and the limit is %d", len(entries), maxInternalEntries)
	}
}

func TestNoTypeHasTooManyMethods(t *testing.T) {
	methods := map[string]int{}
	forEachFile(t, func(_ *token.FileSet, path string, file *ast.File) {
		for _, declaration := range file.Decls {
			function, ok := declaration.(*ast.FuncDecl)
			if !ok || function.Recv == nil {
				continue
			}
			receiver := identifiers(function.Recv.List[0].Type)[0]
			methods[filepath.Dir(path)+": "+file.Name.Name+"."+receiver]++
		}
	})

	for receiver, count := range methods {
		limit := maxMethods
		if receiver == publicClient {
			limit = publicClientMethods
		}
		if count > limit {
			t.Errorf("%s has %d methods, and the limit is %d", receiver, count, limit)
		}
	}
}

// The statement in the header of an if or a switch must assign something that the condition then examines.
func TestHeadersHideNoUnrelatedStatement(t *testing.T) {
	forEachFile(t, func(positions *token.FileSet, _ string, file *ast.File) {
		for node := range ast.Preorder(file) {
			statement, conditions := header(node)
			if statement != nil && !assignsAnyOf(statement, identifiers(conditions...)) {
				position := positions.Position(statement.Pos())
				t.Errorf("%s: the condition does not use this statement, so give it a line of its own", position)
			}
		}
	})
}

// header returns the statement in the header of an if or a switch, and the expressions that decide which branch runs.
func header(node ast.Node) (statement ast.Stmt, conditions []ast.Expr) {
	switch node := node.(type) {
	case *ast.IfStmt:
		return node.Init, []ast.Expr{node.Cond}
	case *ast.SwitchStmt:
		if node.Tag != nil {
			conditions = append(conditions, node.Tag)
		}
		for _, clause := range node.Body.List {
			conditions = append(conditions, clause.(*ast.CaseClause).List...)
		}
		return node.Init, conditions
	}
	return nil, nil
}

func assignsAnyOf(statement ast.Stmt, names []string) bool {
	assignment, ok := statement.(*ast.AssignStmt)
	if !ok {
		return false
	}

	for _, target := range assignment.Lhs {
		if slices.Contains(names, assignedName(target)) {
			return true
		}
	}
	return false
}

// assignedName returns the variable or field that an assignment changes: b for a.b, and a for a[i] or *a.
func assignedName(target ast.Expr) string {
	switch target := target.(type) {
	case *ast.Ident:
		return target.Name
	case *ast.SelectorExpr:
		return target.Sel.Name
	case *ast.IndexExpr:
		return assignedName(target.X)
	case *ast.StarExpr:
		return assignedName(target.X)
	}
	return ""
}
