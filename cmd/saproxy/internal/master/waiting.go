package master

import (
	"crypto/ed25519"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/keyfile"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/ledger"
)

// StatusWithoutPort returns the status of a master that cannot start yet.
func (c Config) StatusWithoutPort(problem string) Status {
	return Status{
		Version: c.Version, Key: keyfile.Fingerprint(c.Key.Public().(ed25519.PublicKey)), Rules: shortDigest(ledger.NewDocument(c.Rules).Digest),
		Problem: problem, Sees: []string{}, Limits: map[string]string{}, NoClasses: "no port", Nodes: []Node{},
	}
}
