package view

import (
	"fmt"

	"github.com/saproxy/saproxy/proxy"
)

// storage shows the replica of the fabric's storage, if it is built.
func (p *page) storage(s *proxy.StorageStatus) {
	if s == nil {
		return
	}
	look, text := plain, fmt.Sprintf("%s, %s, scanned %s ago", Plural(s.Units, "I/O unit", "I/O units"), size(s.Bytes), Age(seconds(s.Age)))
	if !s.InUse {
		text += ", idle"
	}
	if s.Problems > 0 {
		look, text = wary, fmt.Sprintf("%s; %s not read: see 'saproxy query storage'", text, Count(s.Problems))
	}
	p.row(look, "storage", text)
}
