// Package keyfile makes and reads the master's Ed25519 keys, in the PEM forms that
// openssl also uses.
package keyfile

import (
	"bytes"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/saproxy/saproxy/mad"
)

const (
	privateType = "PRIVATE KEY"
	publicType  = "PUBLIC KEY"
	begin, end  = "-----BEGIN", "-----END"
	maxSize     = 16 << 10
)

// Generate writes a new private key to path, and its public key to path.pub. It replaces
// neither file.
func Generate(path string) (ed25519.PublicKey, error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	privateDER, err1 := x509.MarshalPKCS8PrivateKey(private)
	publicDER, err2 := x509.MarshalPKIXPublicKey(public)
	if err := errors.Join(err1, err2); err != nil {
		return nil, err
	}
	if err := create(path, 0o600, &pem.Block{Type: privateType, Bytes: privateDER}); err != nil {
		return nil, err
	}
	if err := create(path+".pub", 0o644, &pem.Block{Type: publicType, Bytes: publicDER}); err != nil {
		os.Remove(path)
		return nil, err
	}
	return public, nil
}

func create(path string, mode fs.FileMode, block *pem.Block) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists, and nodes may trust it: move it away first, or choose another name", path)
	} else if err != nil {
		return err
	}
	if err := errors.Join(f.Chmod(mode), pem.Encode(f, block), f.Sync(), f.Close()); err != nil {
		os.Remove(path)
		return err
	}
	return nil
}

// ReadPrivate reads a private key, which only its owner may be able to read or write.
func ReadPrivate(path string) (ed25519.PrivateKey, error) {
	blocks, mode, err := read(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("there is no private key at %s: make one with 'saproxy keygen %[1]s'", path)
	case err != nil:
		return nil, fmt.Errorf("private key: %w", err)
	case slices.ContainsFunc(blocks[1:], func(b *pem.Block) bool { return b.Type == privateType }):
		return nil, fmt.Errorf("%s has several keys, and a master signs with one: keep each in a file of its own", path)
	case blocks[0].Type == publicType:
		return nil, fmt.Errorf("%s is a public key: the master needs the private one, which has no .pub", path)
	case mode&0o077 != 0:
		return nil, fmt.Errorf("other users have access to the private key %s (mode %04o), and could program every node: run 'chmod 600 %[1]s'", path, mode)
	}
	parsed, _ := x509.ParsePKCS8PrivateKey(blocks[0].Bytes)
	key, ok := parsed.(ed25519.PrivateKey)
	if !ok {
		return nil, fmt.Errorf("%s is not an unencrypted Ed25519 private key: make one with 'saproxy keygen'", path)
	}
	return key, nil
}

// ReadPublic reads the public keys in a file, of which there is at least one.
func ReadPublic(path string) (keys []ed25519.PublicKey, err error) {
	blocks, _, err := read(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("there is no public key at %s: copy the .pub file that 'saproxy keygen' wrote for the master", path)
	case err != nil:
		return nil, fmt.Errorf("public key: %w", err)
	}
	for _, block := range blocks {
		parsed, _ := x509.ParsePKIXPublicKey(block.Bytes)
		key, ok := parsed.(ed25519.PublicKey)
		switch {
		case block.Type == privateType:
			return nil, fmt.Errorf("%s is the master's private key, which no node should have: use its .pub file", path)
		case !ok:
			return nil, fmt.Errorf("%s is not an Ed25519 public key: copy the .pub file that 'saproxy keygen' wrote", path)
		}
		keys = append(keys, key)
	}
	return keys, nil
}

// read returns all the blocks of a file, and fails unless there are some and each is whole.
func read(path string) ([]*pem.Block, fs.FileMode, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, 0, err
	}
	defer f.Close()
	info, err1 := f.Stat()
	text, err2 := io.ReadAll(io.LimitReader(f, maxSize))
	if err := errors.Join(err1, err2); err != nil {
		return nil, 0, err
	}
	text = tidy(text)
	var blocks []*pem.Block
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		blocks = append(blocks, block)
	}
	switch begun := max(bytes.Count(text, []byte(begin)), bytes.Count(text, []byte(end))); {
	case len(blocks) == 0:
		return nil, 0, fmt.Errorf("%s has no whole key between lines of -----BEGIN and -----END", path)
	case len(blocks) < begun:
		return nil, 0, fmt.Errorf("only %d of the %d keys in %s can be read: copy them again", len(blocks), begun, path)
	}
	return blocks, info.Mode().Perm(), nil
}

var (
	comment  = regexp.MustCompile(`#[^\r\n]*`)
	boundary = regexp.MustCompile(`-----(BEGIN|END) [A-Z0-9 ]+-----`)
	margins  = regexp.MustCompile(`[\s\x{a0}\x{feff}]*[\r\n][\s\x{a0}\x{feff}]*`)
)

// tidy undoes what happens to a key on its way to a node. Editors change the encoding and the
// line ends, templates indent or fold it, and cat joins a file without a last line end to the next.
func tidy(text []byte) []byte {
	text, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), text) // which replaces what it cannot decode
	text = boundary.ReplaceAll(comment.ReplaceAll(text, nil), []byte("\n$0\n"))
	return margins.ReplaceAll(text, []byte("\n"))
}

// Fingerprint returns a short name for a key, to compare by eye.
func Fingerprint(key ed25519.PublicKey) string {
	return fmt.Sprintf("%x", mad.KeyFingerprint(key))
}
