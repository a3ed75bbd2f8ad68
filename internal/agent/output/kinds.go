package output

import "github.com/muster-k8s/muster/api"

// kinds maps a grant's spec.output to the function that renders the additional files of that kind.
//
// The default kind, kubelet, needs no entry. Its files follow from the member's profiles.
var kinds = map[api.Output]func(Machine, Content) programFiles{
	api.OutputK3s: renderK3s,
}

// programFiles is what a kind of output adds to the files that every member gets.
type programFiles struct {
	// files are written in this order, so a file must come after the files that it refers to.
	files []file
	// missing says why the files cannot be rendered yet. The files of the last write then stay as they are, and the
	// agent does not signal that it is ready.
	missing error
	// obsolete lists paths of the last write that must be removed even though missing is set, or even though they are
	// outside the directory.
	obsolete []string
}

// file is a file to write.
//
// Its path is either relative to the directory or absolute. A file with an absolute path belongs to another program.
// A change of its content asks for a restart of that program, and the file stays when the plan no longer needs it.
type file struct{ path, content string }
