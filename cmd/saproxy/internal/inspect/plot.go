package inspect

import (
	"fmt"
	"math"
	"strings"
	"time"
)

// The plotting area within a chart's viewBox, which report.html draws.
const (
	plotLeft, plotRight = 70.0, 985.0
	plotTop, plotBottom = 12.0, 232.0
)

type chart struct {
	Title  string
	Lines  []line
	XTicks []tick
	YTicks []tick
}

type line struct {
	Name, Class string
	Path        string
	values      []float64 // by interval; NaN where there is none
}

type tick struct {
	At    float64
	Label string
}

// line returns a line of the intervals' values, unless none is above zero.
func (s *series) line(name, class string, value func(*interval) float64) []line {
	l, shown, empty := line{Name: name, Class: class}, false, new(interval)
	for n := s.first; n <= s.last; n++ {
		in := s.intervals[n]
		if in == nil {
			in = empty
		}
		v := value(in)
		l.values, shown = append(l.values, v), shown || v > 0
	}
	if !shown {
		return nil
	}
	return []line{l}
}

func (s *series) charts() (charts []chart) {
	perSecond := func(n uint64) float64 { return float64(n) / s.width.Seconds() }
	latency := func(side int, q float64) func(*interval) float64 {
		return func(in *interval) float64 {
			if in.latency[side].count == 0 {
				return math.NaN()
			}
			return float64(max(1, in.latency[side].quantile(q)))
		}
	}
	rate := chart{Title: "Queries a second, in intervals of " + short(s.width)}
	rate.add(s.line("clients", "client", func(in *interval) float64 { return perSecond(in.queries[clientSide]) }))
	rate.add(s.line("proxy to SA", "sa", func(in *interval) float64 { return perSecond(in.queries[saSide]) }))
	rate.add(s.line("unanswered", "bad", func(in *interval) float64 { return perSecond(in.unanswered) }))
	if rate.Lines != nil {
		charts = append(charts, rate.draw(s.width, rate.linearScale()))
	}
	delay := chart{Title: "Latency"}
	delay.add(s.line("clients, median", "client", latency(clientSide, .5)))
	delay.add(s.line("clients, p99", "client tail", latency(clientSide, .99)))
	delay.add(s.line("proxy to SA, median", "sa", latency(saSide, .5)))
	delay.add(s.line("proxy to SA, p99", "sa tail", latency(saSide, .99)))
	if delay.Lines != nil {
		charts = append(charts, delay.draw(s.width, delay.logScale()))
	}
	return charts
}

func (c *chart) add(lines []line) { c.Lines = append(c.Lines, lines...) }

func (c *chart) bounds() (low, high float64) {
	low = math.Inf(1)
	for _, l := range c.Lines {
		for _, v := range l.values {
			if !math.IsNaN(v) {
				low, high = min(low, v), max(high, v)
			}
		}
	}
	return low, high
}

func height(fraction float64) float64 { return plotBottom - fraction*(plotBottom-plotTop) }

// roundStep returns the least of 1, 2 or 5 times a power of ten that is at least v.
func roundStep(v float64) float64 {
	power := math.Pow(10, math.Floor(math.Log10(v)))
	for _, m := range []float64{1, 2, 5} {
		if m*power >= v {
			return m * power
		}
	}
	return 10 * power
}

// linearScale sets the ticks, and returns the function from a value to its y.
func (c *chart) linearScale() func(float64) float64 {
	_, high := c.bounds()
	step := roundStep(high / 5)
	steps := math.Ceil(high / step)
	for i := range int(steps) + 1 {
		v := float64(i) * step
		label := fmt.Sprintf("%.3g", v)
		if v >= 1000 {
			label = count(uint64(v))
		}
		c.YTicks = append(c.YTicks, tick{height(float64(i) / steps), label})
	}
	return func(v float64) float64 { return height(v / (steps * step)) }
}

// logScale is linearScale for nanoseconds, with a tick at each power of ten.
func (c *chart) logScale() func(float64) float64 {
	low, high := c.bounds()
	low, high = math.Floor(math.Log10(low)), math.Floor(math.Log10(high))+1
	for power := low; power <= high; power++ {
		c.YTicks = append(c.YTicks, tick{height((power - low) / (high - low)), short(time.Duration(math.Pow(10, power)))})
	}
	return func(v float64) float64 { return height((math.Log10(v) - low) / (high - low)) }
}

// timeStep returns a round duration that is at least d.
func timeStep(d time.Duration) time.Duration {
	unit := time.Nanosecond
	if d > 30*time.Minute {
		unit = time.Hour
	} else if d > 30*time.Second {
		unit = time.Minute
	}
	return unit * time.Duration(roundStep(max(1, float64(d)/float64(unit))))
}

// draw makes each interval a level step, so that one which stands alone shows too.
func (c chart) draw(width time.Duration, y func(float64) float64) chart {
	n := len(c.Lines[0].values)
	x := func(intervals float64) float64 { return plotLeft + intervals/float64(n)*(plotRight-plotLeft) }
	step := timeStep(width / 8 * time.Duration(n))
	for i := range 9 {
		if at := float64(i) * float64(step) / float64(width); at <= float64(n) {
			c.XTicks = append(c.XTicks, tick{x(at), (time.Duration(i) * step).String()})
		}
	}
	for i := range c.Lines {
		var path strings.Builder
		move := 'M'
		for j, v := range c.Lines[i].values {
			if math.IsNaN(v) {
				move = 'M'
				continue
			}
			fmt.Fprintf(&path, "%c%.1f %.1fH%.1f", move, x(float64(j)), y(v), x(float64(j+1)))
			move = 'L'
		}
		c.Lines[i].Path = path.String()
	}
	return c
}
