package build

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
)

// Go gives a test's binary no version, just as one that is built outside git.
func TestABuildWithoutAVersionGoesByItsID(t *testing.T) {
	own := Version("")
	if !regexp.MustCompile(`^devel\+b[0-9a-f]{8}$`).MatchString(own) {
		t.Errorf("the version is %q", own)
	}
	other, err := exec.LookPath("sh")
	if err == nil {
		other, err = filepath.EvalSymlinks(other)
	}
	if err != nil || "devel"+idOf(other) == own {
		t.Errorf("%s has the same version: %v", other, err)
	}
	if got := Version("1.2.3"); got != "1.2.3" {
		t.Errorf("a release is called %q", got)
	}
}
