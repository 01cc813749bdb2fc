package delivery

// HostKey is the key of a Host among a config's shared values.
type HostKey struct{}

// Host is what the program around an input can add, since an input sees nothing of the config but its own fields.
// The zero Host is right for any program.
type Host struct {
	// Direct tells that messages reach one output in the batches that they were sent in, so that those which an error does not name have arrived.
	Direct bool
	// OnBlock may be nil. It is called as Watch.Run's observer is, and with nil when the input closes.
	OnBlock func(input *Watch, block *Block)
	// OnFault may be nil. It is told why one of an input's databases is not read, and "" once that is over. `subject` tells them apart.
	OnFault func(subject, reason string)
}
