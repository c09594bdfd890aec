package keyfile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestKeys(t *testing.T) {
	path := filepath.Join(t.TempDir(), "master")
	public, err := Generate(path)
	if err != nil {
		t.Fatal(err)
	}
	if private, err := ReadPrivate(path); err != nil || !public.Equal(private.Public()) {
		t.Fatalf("the private key does not match: %v", err)
	}
	clean, _ := os.ReadFile(path + ".pub")
	for _, text := range []string{
		string(clean), "\ufeff" + strings.ReplaceAll(string(clean), "\n", "\r\n"),
		"# the master\n  " + strings.TrimSpace(strings.ReplaceAll(string(clean), "\n", " \n  ")),
	} {
		os.WriteFile(path+".copy", []byte(text), 0o644)
		if got, err := ReadPublic(path + ".copy"); err != nil || !public.Equal(got) {
			t.Errorf("%q: %v", text, err)
		}
	}

	fails := func(want string) func(any, error) {
		return func(_ any, err error) {
			t.Helper()
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
		}
	}
	fails("exists")(Generate(path))
	fails("saproxy keygen")(ReadPrivate(path + ".missing"))
	fails("is a public key")(ReadPrivate(path + ".pub"))
	fails("private key, which no node")(ReadPublic(path))
	os.WriteFile(path+".copy", clean[:len(clean)/2], 0o644)
	fails("no whole key")(ReadPublic(path + ".copy"))
	os.Chmod(path, 0o644)
	fails("chmod 600")(ReadPrivate(path))
}
