package replay

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/pcap"
	"github.com/saproxy/saproxy/policy"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port"
	"github.com/saproxy/saproxy/proxy/sa"
)

const stage = 6 // the node that plays the SA

// notice records a Report to each of the LIDs, a second after the last message.
func (p *tape) notice(trap mad.Trap, about int, to ...mad.LID) {
	n := mad.Notice{Generic: true, Type: 3, Producer: 4, Trap: trap, IssuerLID: 99}
	n.SetSubject(p.GID(about))
	at := time.Unix(int64(1000+len(p.records)/2), 0)
	for _, lid := range to {
		report := mad.NewRequest(mad.Report, mad.AttrNotice, 0, n.Append(nil))
		report.SetTID(mad.TID(len(p.records)))
		sa, subscriber := pcap.Endpoint{LID: 99, QP: 1}, pcap.Endpoint{LID: lid, QP: 1}
		p.records = append(p.records,
			pcap.Record{Time: at, Src: sa, Dst: subscriber, Message: report},
			pcap.Record{Time: at, Src: subscriber, Dst: sa, Message: report.AppendError(nil, mad.StatusOK)})
	}
}

// withSL records the path to node 1 with that SL.
func (p *tape) withSL(sl mad.SL) {
	path, _ := mad.ParsePathRecord(p.Answer(0, p.path(1)).Data())
	path.SL = sl
	p.add(false, p.path(1), p.path(1).AppendReply(nil, mad.PathRecordSize, path.Append(nil)))
}

func (p *tape) gone() { p.add(false, p.path(1), p.path(1).AppendError(nil, mad.StatusNoRecords)) }

// pointed is a port whose SM LID has been changed.
type pointed struct {
	port.Port
	sm mad.LID
}

func (p pointed) Info() (port.Info, error) {
	info, err := p.Port.Info()
	info.SMLID = p.sm
	return info, err
}

// play serves the tape to an engine that rechecks what it holds several times a second,
// and returns what its client gets for the path to node 1 after each pause.
func (p *tape) play(pauses ...time.Duration) (answers []string, traps []mad.Trap) {
	recording, err := Load(p.trace(), nil)
	if err != nil {
		p.t.Fatal(err)
	}
	server, err := recording.Serve(p.Port(stage), func(s Served) {
		if n, _ := mad.ParseNotice(s.Request.Data()); s.Request.Method() == mad.Report {
			traps = append(traps, n.Trap)
		}
	})
	cfg := proxy.DefaultConfig()
	cfg.Notices.Heartbeat = 300 * time.Millisecond
	engine, engineErr := proxy.New(pointed{p.Port(0), p.LID(stage)}, cfg)
	if err = errors.Join(err, engineErr); err != nil {
		p.t.Fatal(err)
	}
	for _, pause := range pauses {
		time.Sleep(pause)
		got, err := engine.Ask(p.t.Context(), policy.API, p.path(1))
		if err != nil {
			p.t.Fatal(err)
		}
		if path, _ := mad.ParsePathRecord(got.Data()); got.Status() == mad.StatusOK {
			answers = append(answers, fmt.Sprint("sl ", path.SL))
		} else {
			answers = append(answers, got.Status().String())
		}
	}
	engine.Close()
	server.Close()
	return answers, traps
}

func TestADaemonsClientGetsTheIncidentAtAnyPace(t *testing.T) {
	for _, pause := range []time.Duration{time.Millisecond, 2 * time.Second, time.Minute} {
		withTape(t, func(t *testing.T, p *tape) {
			p.withSL(0)
			p.notice(mad.TrapPortDown, 1, 7, 8, 9)
			p.gone()
			p.notice(mad.TrapPortUp, 1, 7, 8, 9)
			p.withSL(0)
			answers, traps := p.play(pause, pause, pause, pause)
			expect(t, answers, []string{"sl 0", "no-records", "sl 0", "sl 0"})
			expect(t, traps, []mad.Trap{mad.TrapPortDown, mad.TrapPortUp})
		})
	}
}

func TestQueriesThatACacheHidesKeepTheirTime(t *testing.T) {
	withTape(t, func(t *testing.T, p *tape) {
		for range 3 {
			p.withSL(0)
		}
		p.notice(mad.TrapLinkChanged, 0, 7)
		p.notice(mad.TrapPortDown, 1, 7)
		p.gone()
		answers, traps := p.play(0, time.Second, time.Second, 3*time.Second)
		expect(t, answers, []string{"sl 0", "sl 0", "sl 0", "no-records"})
		expect(t, traps, []mad.Trap{mad.TrapLinkChanged, mad.TrapPortDown})
	})
}

func TestRechecksUseNoAnswerUp(t *testing.T) {
	withTape(t, func(t *testing.T, p *tape) {
		for sl := range mad.SL(3) {
			p.withSL(sl)
			for range 9 {
				p.ask(p.path(2))
			}
		}
		answers, _ := p.play(0, 9*time.Second, 6*time.Second, 10*time.Second)
		expect(t, answers, []string{"sl 0", "sl 0", "sl 1", "sl 2"})
	})
}

func TestAClientThatDoesNotSubscribePassesTheNotices(t *testing.T) {
	withTape(t, func(t *testing.T, p *tape) {
		p.withSL(0)
		p.notice(mad.TrapPortDown, 1, 7)
		p.notice(mad.TrapPortDown, 1, 7) // to the same subscriber, so no copy
		p.gone()
		recording, _ := Load(p.trace(), nil)
		expect(t, recording.Notices(), 2)
		for _, want := range []mad.Status{mad.StatusOK, mad.StatusNoRecords} {
			got, _ := recording.Answer(p.path(1))
			expect(t, got.Status(), want)
		}
	})
}

func TestSubscribersGetWhatTheyAskedFor(t *testing.T) {
	withTape(t, func(t *testing.T, p *tape) {
		for _, trap := range []mad.Trap{mad.TrapPortDown, mad.TrapLinkChanged, mad.TrapPortUp} {
			p.notice(trap, 1, 7)
		}
		recording, _ := Load(p.trace(), nil)
		server, _ := recording.Serve(p.Port(stage), nil)
		defer server.Close()
		heard := make(chan mad.Trap, 3)
		listener, _ := p.Port(0).Register(func(in port.Packet) {
			n, _ := mad.ParseNotice(in.Message.Data())
			heard <- n.Trap
		}, mad.Report)
		defer listener.Close()
		c := p.client(0)
		c.SetSA(port.Addr{LID: p.LID(stage), QP: port.GSIQP})
		inform := func(c *sa.Client, trap mad.Trap, on bool) {
			info := mad.InformInfo{LIDBegin: mad.AnyLID, Generic: true, Subscribe: on, Type: mad.AnyType, Trap: trap, Producer: mad.AnyProducer}
			if got, err := c.Do(t.Context(), mad.NewRequest(mad.Set, mad.AttrInformInfo, 0, info.Append(nil))); err != nil || got.Status() != mad.StatusOK {
				t.Fatalf("%x, %v", got, err)
			}
		}
		inform(c, mad.TrapPortDown, true)
		inform(c, mad.TrapPortUp, true)
		inform(c, mad.TrapPortUp, true)
		inform(c, mad.TrapPortDown, false)
		time.Sleep(time.Second)
		synctest.Wait()
		if len(heard) != 1 || <-heard != mad.TrapPortUp {
			t.Error("want one Report, of trap 64")
		}
	})
}
