// Vzapi writes a copy of github.com/Code-Hex/vz that has its API and nothing
// else: every type, constant and signature of one architecture of darwin, with
// no cgo and no bodies. Code that vets against the copy uses the real API rightly.
//
//	vzapi GOARCH SOURCE-FOLDER TARGET-FOLDER
package main

import (
	"bytes"
	"fmt"
	"go/ast"
	"go/build"
	"go/format"
	"go/parser"
	"go/token"
	"log"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
)

const goMod = "module github.com/Code-Hex/vz/v3\n\ngo 1.22\n"

func main() {
	log.SetFlags(0)
	if len(os.Args) != 4 {
		log.Fatal("usage: vzapi GOARCH SOURCE-FOLDER TARGET-FOLDER")
	}
	arch, source, target := os.Args[1], os.Args[2], os.Args[3]
	for _, pkg := range []string{".", "internal/objc", "internal/progress"} {
		if err := copyPackage(arch, filepath.Join(source, pkg), filepath.Join(target, pkg)); err != nil {
			log.Fatal(err)
		}
	}
	if err := os.WriteFile(filepath.Join(target, "go.mod"), []byte(goMod), 0o644); err != nil {
		log.Fatal(err)
	}
}

func copyPackage(arch, source, target string) error {
	mac := build.Default
	mac.GOOS = "darwin"
	mac.GOARCH = arch
	mac.CgoEnabled = true
	pkg, err := mac.ImportDir(source, 0)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(target, 0o755); err != nil {
		return err
	}
	for _, name := range slices.Concat(pkg.GoFiles, pkg.CgoFiles) {
		fset := token.NewFileSet()
		file, err := parser.ParseFile(fset, filepath.Join(source, name), nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		file.Decls = slices.DeleteFunc(file.Decls, func(decl ast.Decl) bool { return !strip(decl) })
		pruneImports(file)
		var text bytes.Buffer
		if err := format.Node(&text, fset, file); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		if err := os.WriteFile(filepath.Join(target, name), text.Bytes(), 0o644); err != nil {
			return err
		}
	}
	return nil
}

// strip reduces a declaration to its API, and reports whether any is left.
// Private methods stay, because they decide which interfaces a type satisfies.
func strip(decl ast.Decl) bool {
	switch decl := decl.(type) {
	case *ast.FuncDecl:
		stub := &ast.ExprStmt{X: ast.NewIdent(`panic("only the API of vz is here")`)}
		decl.Body = &ast.BlockStmt{List: []ast.Stmt{stub}}
		if decl.Recv == nil && !decl.Name.IsExported() {
			return false
		}
	case *ast.GenDecl:
		if decl.Tok == token.VAR {
			decl.Specs = slices.DeleteFunc(decl.Specs, func(spec ast.Spec) bool {
				return !spec.(*ast.ValueSpec).Names[0].IsExported()
			})
		}
	}
	// The types of C and of runtime/cgo appear only in what is private.
	eachQualified(decl, func(pkg, name *ast.Ident) {
		if pkg.Name == "C" || pkg.Name == "cgo" {
			pkg.Name, name.Name = "vzapiOpaque", "Kind"
		}
	})
	return true
}

// pruneImports leaves exactly the imports that the stripped file uses.
func pruneImports(file *ast.File) {
	used := map[string]bool{}
	eachQualified(file, func(pkg, _ *ast.Ident) { used[pkg.Name] = true })
	opaque := &ast.ImportSpec{
		Name: ast.NewIdent("vzapiOpaque"),
		Path: &ast.BasicLit{Kind: token.STRING, Value: `"reflect"`},
	}
	imports := &ast.GenDecl{Tok: token.IMPORT}
	for _, spec := range append(file.Imports, opaque) {
		importPath, _ := strconv.Unquote(spec.Path.Value)
		if spec.Name != nil && used[spec.Name.Name] || spec.Name == nil && used[path.Base(importPath)] {
			imports.Specs = append(imports.Specs, spec)
		}
	}
	file.Decls = slices.DeleteFunc(file.Decls, func(decl ast.Decl) bool {
		general, ok := decl.(*ast.GenDecl)
		return ok && (general.Tok == token.IMPORT || len(general.Specs) == 0)
	})
	if len(imports.Specs) > 0 {
		file.Decls = slices.Insert(file.Decls, 0, ast.Decl(imports))
	}
}

func eachQualified(root ast.Node, visit func(pkg, name *ast.Ident)) {
	ast.Inspect(root, func(node ast.Node) bool {
		if selector, ok := node.(*ast.SelectorExpr); ok {
			if pkg, ok := selector.X.(*ast.Ident); ok {
				visit(pkg, selector.Sel)
			}
		}
		return true
	})
}
