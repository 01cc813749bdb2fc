package main

import (
	"runtime/debug"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestVersionIsTheMakefilesOrElseGos(t *testing.T) {
	built := func(version string) *debug.BuildInfo { return &debug.BuildInfo{Main: debug.Module{Version: version}} }
	assert.Equal(t, "v2", chooseVersion("v2", built("v1.2.3")))
	assert.Equal(t, "v1.2.3", chooseVersion("", built("v1.2.3")))
	assert.Equal(t, "dev", chooseVersion("", built("(devel)")))
	assert.Equal(t, "dev", chooseVersion("", nil))
}
