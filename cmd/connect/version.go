package main

import "runtime/debug"

// version is set by the Makefile.
var version string

func buildVersion() string {
	info, _ := debug.ReadBuildInfo()
	return chooseVersion(version, info)
}

// chooseVersion falls back to what `go install` and `go build` record: the tag, or a pseudo-version with the commit.
func chooseVersion(stamped string, info *debug.BuildInfo) string {
	switch {
	case stamped != "":
		return stamped
	case info == nil, info.Main.Version == "", info.Main.Version == "(devel)":
		return "dev"
	}
	return info.Main.Version
}
