// Command manual writes the docs and examples of an archive. Run it in the project's root:
//
//	go run ./cmd/manual <directory>
//
// A link to a file that the archive lacks, such as source code, becomes text that names the file.
package main

import (
	"fmt"
	"io/fs"
	"log"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// contents are the files and directories that an archive holds beside the binary.
var contents = []string{"README.md", "CHANGELOG.md", "LICENSE", "docs", "config/examples"}

// codeOrLink matches code first, since T-SQL such as [t](id) looks like a link. A link gives its text and its file.
var codeOrLink = regexp.MustCompile("(?s)```.*?```|`[^`\n]*`|" + `\[([^\[\]]+)\]\(([^)#:\s]+)(?:#[^)]*)?\)`)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: go run ./cmd/manual <directory>")
	}
	if err := write(os.DirFS("."), os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func write(project fs.FS, target string) error {
	for _, root := range contents {
		err := fs.WalkDir(project, root, func(name string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			return copyFile(project, name, filepath.Join(target, name))
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func copyFile(project fs.FS, name, target string) error {
	text, err := fs.ReadFile(project, name)
	if err != nil {
		return err
	}
	if path.Ext(name) == ".md" {
		text = []byte(withoutOutsideLinks(name, string(text)))
	}
	if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
		return err
	}
	return os.WriteFile(target, text, 0o644)
}

func withoutOutsideLinks(page, text string) string {
	return codeOrLink.ReplaceAllStringFunc(text, func(match string) string {
		parts := codeOrLink.FindStringSubmatch(match)
		label, file := parts[1], path.Join(path.Dir(page), parts[2])
		switch {
		case label == "", isHeld(file):
			return match
		case strings.Trim(label, "`") == file:
			return fmt.Sprintf("`%s` in the source", file)
		}
		return fmt.Sprintf("%s (`%s` in the source)", label, file)
	})
}

func isHeld(file string) bool {
	return slices.ContainsFunc(contents, func(root string) bool { return file == root || strings.HasPrefix(file, root+"/") })
}
