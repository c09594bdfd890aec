package keyfile

import (
	"os"
	"path/filepath"
	"slices"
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
		strings.ReplaceAll(string(clean), "\n", "\r"), strings.ReplaceAll(string(clean), "\n", " "),
		"\xff\xfe" + strings.Join(strings.Split(string(clean), ""), "\x00") + "\x00", // UTF-16, from PowerShell's >
		"#" + strings.ReplaceAll(string(clean), "\n", "\n# ") + "\n" + string(clean),
		"# the master\n  " + strings.TrimSpace(strings.ReplaceAll(string(clean), "\n", " \n  ")),
	} {
		os.WriteFile(path+".copy", []byte(text), 0o644)
		if got, err := ReadPublic(path + ".copy"); err != nil || len(got) != 1 || !public.Equal(got[0]) {
			t.Errorf("%q: %v", text, err)
		}
	}
	second, _ := Generate(path + "2")
	other, _ := os.ReadFile(path + "2.pub")
	for _, text := range []string{string(clean) + string(other), strings.TrimSpace(string(clean)) + "\ufeff" + string(other)} {
		os.WriteFile(path+".copy", []byte(text), 0o644)
		if got, err := ReadPublic(path + ".copy"); err != nil || len(got) != 2 || !public.Equal(got[0]) || !second.Equal(got[1]) {
			t.Errorf("%q: %d keys, %v", text, len(got), err)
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
	private, _ := os.ReadFile(path)
	for want, text := range map[string][]byte{"only 1 of the 2": other[:len(other)/2], "1 of the 2": other[len(other)/2:], "private key": private, "of the 2": append([]byte("#"), other...)} {
		os.WriteFile(path+".copy", slices.Concat(clean, text), 0o644)
		fails(want)(ReadPublic(path + ".copy"))
	}
	os.WriteFile(path+".both", slices.Concat(private, private), 0o600)
	fails("several keys")(ReadPrivate(path + ".both"))
	os.Chmod(path, 0o644)
	fails("chmod 600")(ReadPrivate(path))
}
