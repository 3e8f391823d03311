package agent

var _ Mounter = (*Linux)(nil)
