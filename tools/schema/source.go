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

// source holds the parts of package api that reflection cannot see.
type source struct {
	// comments maps "Type" and "Type.Field" to the doc comment.
	comments map[string]string
	// values maps the name of a type to its string constants.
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
			s.readComments(spec, decl.Doc)
		case *ast.ValueSpec:
			if decl.Tok == token.CONST {
				s.readConstants(spec)
			}
		}
	}
}

// readComments records the comment of a type, and the comments of its fields.
func (s source) readComments(spec *ast.TypeSpec, doc *ast.CommentGroup) {
	s.comments[spec.Name.Name] = plainText(doc)

	body, ok := spec.Type.(*ast.StructType)
	if !ok {
		return
	}
	for _, field := range body.Fields.List {
		for _, name := range field.Names {
			s.comments[spec.Name.Name+"."+name.Name] = plainText(field.Doc)
		}
	}
}

// readConstants records the values of string constants that have a named type.
func (s source) readConstants(spec *ast.ValueSpec) {
	typeName, ok := spec.Type.(*ast.Ident)
	if !ok {
		return
	}
	for _, value := range spec.Values {
		if literal, ok := value.(*ast.BasicLit); ok && literal.Kind == token.STRING {
			text, _ := strconv.Unquote(literal.Value) // the parser has already checked the syntax
			s.values[typeName.Name] = append(s.values[typeName.Name], text)
		}
	}
}

var docLink = regexp.MustCompile(`\[([A-Z][\w.]*)\]`)

// plainText returns a comment on one line, without the brackets of doc links.
func plainText(comment *ast.CommentGroup) string {
	return docLink.ReplaceAllString(strings.Join(strings.Fields(comment.Text()), " "), "$1")
}
