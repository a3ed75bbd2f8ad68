package main

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

// source is what reflection cannot see of package api.
type source struct {
	// comments are by "Type" and "Type.Field".
	comments map[string]string
	// values are the string constants of each type.
	values map[string][]string
}

func readSource(dir string) (source, error) {
	s := source{comments: map[string]string{}, values: map[string][]string{}}
	paths, _ := filepath.Glob(filepath.Join(dir, "*.go"))
	if len(paths) == 0 {
		return s, fmt.Errorf("%s has no Go files", dir)
	}
	for _, path := range paths {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ParseComments)
		if err != nil {
			return s, err
		}
		for _, decl := range file.Decls {
			if decl, ok := decl.(*ast.GenDecl); ok {
				s.read(decl)
			}
		}
	}
	return s, nil
}

func (s source) read(decl *ast.GenDecl) {
	for _, spec := range decl.Specs {
		switch spec := spec.(type) {
		case *ast.TypeSpec:
			s.comments[spec.Name.Name] = prose(decl.Doc)
			if body, ok := spec.Type.(*ast.StructType); ok {
				for _, field := range body.Fields.List {
					for _, name := range field.Names {
						s.comments[spec.Name.Name+"."+name.Name] = prose(field.Doc)
					}
				}
			}
		case *ast.ValueSpec:
			typ, typed := spec.Type.(*ast.Ident)
			for _, value := range spec.Values {
				if literal, ok := value.(*ast.BasicLit); ok && typed && decl.Tok == token.CONST && literal.Kind == token.STRING {
					text, _ := strconv.Unquote(literal.Value) // the parser has checked it
					s.values[typ.Name] = append(s.values[typ.Name], text)
				}
			}
		}
	}
}

var docLink = regexp.MustCompile(`\[([A-Z][\w.]*)\]`)

func prose(comment *ast.CommentGroup) string {
	return docLink.ReplaceAllString(strings.Join(strings.Fields(comment.Text()), " "), "$1")
}
