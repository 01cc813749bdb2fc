//go:build race

package binary

// RaceDetector tells that this test was built with it, and so is the binary.
const RaceDetector = true
