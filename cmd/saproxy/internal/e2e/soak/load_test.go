package soak

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/bench"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/capture"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/cluster"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/pcap"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/sa"
)

// questions returns what a node asks about every other: paths in each shape, and nodes.
func (s *soak) questions(node int) (all []*question) {
	add := func(shape bench.Shape, req mad.Message) {
		all = append(all, &question{node: node, shape: shape, request: req, current: s.Fabric.Answer(node, req)})
	}
	for i := range s.Fabric.Nodes() {
		for _, shape := range bench.Shapes {
			add(shape, shape.Request(s.Peer(node), s.Peer(i), mad.TCPService(uint16(i%2))))
		}
		record := mad.NodeRecord{PortGUID: s.Fabric.GID(i).GUID()}
		add(bench.Shape{Name: "node"}, mad.NewRequest(mad.Get, mad.AttrNodeRecord, mad.NodePortGUID, record.Append(nil)))
	}
	return all
}

// ask puts random questions to a node's proxy: as a MAD where the client sends those,
// and else as the kernel's front does.
func (s *soak) ask(ctx context.Context, r *rand.Rand, n *cluster.Node, questions []*question) {
	client, err := sa.New(s.Fabric.Port(n.Number), sa.DefaultConfig())
	if err != nil {
		s.t.Error(err)
		return
	}
	defer client.Close()
	for sleep(ctx, time.Duration(r.ExpFloat64()*float64(s.queryGap))) {
		q := questions[r.IntN(len(questions))]
		if r.IntN(10) == 0 { // endless distinct keys
			req := bench.RDMACM.Request(s.Peer(n.Number), bench.Peer{GID: mad.NewGID(mad.DefaultPrefix, mad.GUID(r.Uint64()))}, 0)
			q = &question{node: n.Number, shape: bench.RDMACM, request: req, current: req.AppendError(nil, mad.StatusNoRecords)}
		}
		var got mad.Message
		asked := time.Now()
		if q.shape.Client == policy.MAD {
			client.SetSA(port.Addr{LID: s.Fabric.LID(n.Number), QP: port.GSIQP})
			got, err = client.DoWith(ctx, q.request, sa.Options{Retries: -1})
		} else {
			got, err = n.Ask(ctx, q.shape.Client, q.request)
		}
		if err != nil || got.Status() == mad.StatusBusy {
			s.count("(unanswered)")
			continue
		}
		switch stale, err := s.truth.judge(q, asked, got); {
		case err != nil:
			s.t.Error(err)
			s.stop()
		case stale:
			s.count("(stale within bounds)")
		default:
			s.count("(right)")
		}
	}
}

// operate does to the proxies what operators and their programs do.
func (s *soak) operate(ctx context.Context, r *rand.Rand) {
	for sleep(ctx, s.pause(r)) {
		s.operating <- struct{}{}
		n := s.Nodes[r.IntN(len(s.Nodes))]
		during, cancel := context.WithTimeout(ctx, s.pause(r))
		switch r.IntN(8) {
		case 0, 1, 2:
			s.count("policy reload")
			rules, err := policy.NewRules(policy.Rule{
				Match:  policy.Match{Clients: []policy.Client{policy.Client(r.IntN(int(policy.API)))}},
				Action: []policy.Action{policy.Cache, policy.Forward, policy.Refresh}[r.IntN(3)],
			})
			if err != nil {
				s.t.Error(err)
			} else {
				n.Engine.SetPolicy(rules)
			}
		case 3, 4:
			s.count("capture")
			if err := s.capture(during, n); err != nil {
				s.t.Errorf("capture on node %d: %v", n.Number, err)
			}
		case 5:
			s.count("preload")
			n.Engine.Preload(during, nil, nil) // fails during faults, as it should
		case 6:
			s.count("watch")
			if notices, err := n.Engine.Watch(during); err == nil {
				for range notices {
					s.count("(notices watched)")
				}
			}
		case 7:
			s.count("flush and status")
			n.Engine.FlushGID(s.Fabric.GID(r.IntN(nodes)))
			if status := n.Engine.Status(); status.Entries > s.engine.Cache.Entries || len(n.Engine.Entries()) > 2*s.engine.Cache.Entries {
				s.t.Errorf("node %d holds %d entries, over its bound", n.Number, status.Entries)
			}
		}
		cancel()
		<-s.operating
	}
}

// capture records a node until ctx ends, and reads the file back.
func (s *soak) capture(ctx context.Context, n *cluster.Node) error {
	path := filepath.Join(s.dir, "soak.pcapng")
	files, err := capture.Create(capture.Destination{Path: path, Force: true})
	if err != nil {
		return err
	}
	recorder := capture.NewRecorder(capture.Options{})
	n.Engine.SetTap(recorder.Tap(s.Fabric.Port(n.Number)))
	err = errors.Join(recorder.Run(ctx, files), files.Close())
	n.Engine.SetTap(nil)
	if err != nil || recorder.Totals().Written == 0 {
		return err
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	reader, err := pcap.NewReader(file)
	for err == nil {
		if _, err = reader.Next(); err == nil {
			s.count("(messages captured)")
		}
	}
	if err != io.EOF {
		return err
	}
	return nil
}
