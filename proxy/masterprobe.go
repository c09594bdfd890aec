package proxy

import (
	"context"
	"fmt"

	"github.com/saproxy/saproxy/proxy/internal/voucher"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/sa"
)

// ProbeMaster asks for one voucher through a port whose Info names the real SM, as an engine
// with this configuration would. Its error says why there was none. It may run beside an engine.
func ProbeMaster(ctx context.Context, p port.Port, cfg MasterConfig) (MasterStatus, error) {
	info, err := p.Info()
	if err != nil {
		return MasterStatus{}, err
	}
	client, err := sa.New(p, sa.DefaultConfig())
	if err != nil {
		return MasterStatus{}, fmt.Errorf("find the master: %w", err)
	}
	defer client.Close()
	status, err := voucher.Probe(ctx, p, info, voucher.Config{Master: cfg.master(), SA: client})
	return *masterStatusOf(status), err
}
