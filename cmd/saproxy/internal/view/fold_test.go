package view

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy"
)

func TestFold(t *testing.T) {
	for names, want := range map[string]string{
		"":                                  "",
		"gpu01":                             "gpu01",
		"gpu10 gpu09 gpu08 gpu20 gpu09":     "gpu[08-10,20]",
		"n9 n10 n11 n n011":                 "n,n[9-11,011]",
		"mlx5_0:1 mlx5_1:1 mlx5_2:1":        "mlx5_[0-2]:1",
		"mlx5_0:1 mlx5_0:2":                 "mlx5_0:[1-2]",
		"r1n1 r1n2 r1n3 r2n1 r2n2 login":    "login,r1n[1-3],r2n[1-2]",
		"a12345678901234 a12345678901235 b": "a123456789[01234-01235],b",
	} {
		if got := Fold(strings.Fields(names)); got != want {
			t.Errorf("%q: got %s, want %s", names, got, want)
		}
	}
}

func TestEightPortsFitAScreen(t *testing.T) {
	s := sample()
	first := s.Ports[0]
	s.Ports = nil
	for i := range 8 {
		p := first
		p.Name, p.LID = fmt.Sprintf("mlx5_%d:1", i), mad.LID(12+i)
		if i < 4 {
			p.Master = &proxy.MasterStatus{LID: 1, Vouched: true, FullCoverage: true}
		} else if i < 7 {
			p.SMLID, p.Degraded = 2, []string{"not steered\x1b"}
		} else {
			p.Status = proxy.Status{Name: p.Name, State: "down"}
		}
		s.Ports = append(s.Ports, p)
	}
	want := `saproxy v1, pid 42, up 1d02h

PORT      STATE   LID  SM  QOS  MASTER  HITS       MISSES  HELD
mlx5_0:1  active  12   1   off  full    1,999,999  1       4,001
mlx5_1:1  active  13   1   off  full    1,999,999  1       4,001
mlx5_2:1  active  14   1   off  full    1,999,999  1       4,001
mlx5_3:1  active  15   1   off  full    1,999,999  1       4,001
mlx5_4:1  active  16   2   off  none    1,999,999  1       4,001
mlx5_5:1  active  17   2   off  none    1,999,999  1       4,001
mlx5_6:1  active  18   2   off  none    1,999,999  1       4,001
mlx5_7:1  down

  queries   13,999,993 hits (99.9%), 7 misses
  SA        280 queries sent, 13,999,720 saved
  DEGRADED  mlx5_[4-6]:1: not steered\x1b
  master    mlx5_[0-3]:1: LID 1
  ways in   kernel, agent

'saproxy status --port PORT' shows a port in full.
`
	if diff := cmp.Diff(want, Terminal{Width: 80}.Status(s, Sample{})); diff != "" {
		t.Error(diff)
	}
}
