package config

import (
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/keyfile"
)

// maxKeys bounds the signatures that a node checks for each reply. A rotation takes two.
const maxKeys = 8

// KeyFiles names the files of the public keys that a master may sign with.
type KeyFiles []string

// keyFiles is a setting that takes one file, several, or with "" or [], none.
func keyFiles(key string, field *KeyFiles) setting {
	s := single(key, field, func(file string) (KeyFiles, error) {
		if file == "" {
			return nil, nil
		}
		return KeyFiles{file}, nil
	})
	oneFile := s.setter
	fileList := list(key, (*[]string)(field), func(file string) (string, error) {
		if file == "" {
			return "", errors.New("a file's name in the list is empty")
		}
		return file, nil
	}).setter
	s.setter = func(d *decoder) setter {
		return func(n node) error {
			if _, isList := n.value.([]any); isList {
				return fileList(d)(n)
			}
			return oneFile(d)(n)
		}
	}
	return s
}

// MarshalJSON writes a single file without a list, so that its digest is the same in every release.
func (k KeyFiles) MarshalJSON() ([]byte, error) {
	if len(k) == 1 {
		return json.Marshal(k[0])
	}
	return json.Marshal([]string(k))
}

// Read returns the distinct keys in the files.
func (k KeyFiles) Read() (keys []ed25519.PublicKey, err error) {
	for _, file := range k {
		found, err := keyfile.ReadPublic(file)
		if err != nil {
			return nil, err
		}
		for _, key := range found {
			if !slices.ContainsFunc(keys, func(other ed25519.PublicKey) bool { return key.Equal(other) }) {
				keys = append(keys, key)
			}
		}
	}
	if len(keys) > maxKeys {
		return nil, fmt.Errorf("these are %d keys, and a node takes %d at most: remove those that no master uses", len(keys), maxKeys)
	}
	return keys, nil
}
