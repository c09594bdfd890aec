package config

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// maxGlobs bounds what one value of match.host may stand for.
const maxGlobs = 1024

var (
	// oneHost matches up to a comma or a space that is outside brackets.
	oneHost = regexp.MustCompile(`(?:\[[^]]*\]|[^,\s])+`)
	// numberList matches the [01-16,20] of a host list, and also a glob's [1-4] and [135].
	numberList = regexp.MustCompile(`\[(\d{1,9}(?:-\d{1,9})?(?:, *\d{1,9}(?:-\d{1,9})?)*)\]`)

	errTooManyHosts = fmt.Errorf("this takes more than %d globs: use * for a part of the name", maxGlobs)
)

// parseHosts reads a glob, or a host list as Slurm, clush and 'fleet status' write it, such as
// "gpu[01-16,20],login1". It returns globs that match just those hosts.
func parseHosts(text string) (globs []string, err error) {
	if strings.ContainsAny(text, "{}@") {
		return nil, fmt.Errorf(`no host is called %q: write a glob such as "gpu0*", or a list such as "gpu[01-16],login1"`, text)
	}
	for _, host := range oneHost.FindAllString(text, -1) {
		some, err := hostGlobs(host)
		if err != nil {
			return nil, err
		}
		if globs = append(globs, some...); len(globs) > maxGlobs {
			return nil, errTooManyHosts
		}
	}
	if globs == nil {
		return nil, errors.New("give a host's name, or leave the key out")
	}
	return globs, nil
}

// hostGlobs writes out each list of numbers in one name.
func hostGlobs(host string) ([]string, error) {
	globs, done := []string{""}, 0
	for _, at := range numberList.FindAllStringSubmatchIndex(host, -1) {
		list := host[at[2]:at[3]]
		if len(list) == len("1-4") && list[1] == '-' && list[0] <= list[2] {
			continue // which means the same in a glob
		} else if !strings.ContainsAny(list, "-,") && len(list) > 1 {
			return nil, fmt.Errorf("[%s] in %q is one number to Slurm, and any of its digits to a shell: leave the brackets out, or put commas between the digits", list, host)
		}
		var longer []string
		for span := range strings.SplitSeq(list, ",") {
			numbers, err := numberGlobs(strings.TrimSpace(span))
			if err != nil {
				return nil, err
			}
			if len(longer)+len(globs)*len(numbers) > maxGlobs {
				return nil, errTooManyHosts
			}
			for _, glob := range globs {
				for _, number := range numbers {
					longer = append(longer, glob+host[done:at[0]]+number)
				}
			}
		}
		globs, done = longer, at[1]
	}
	for i := range globs {
		globs[i] += host[done:]
	}
	return globs, nil
}

// numberGlobs turns "08-20" into 08, 09, 1[0-9] and 20.
func numberGlobs(span string) (globs []string, err error) {
	first, last, isRange := strings.Cut(span, "-")
	if !isRange {
		return []string{span}, nil
	}
	n, _ := strconv.Atoi(first) // numberList has seen both
	end, _ := strconv.Atoi(last)
	if end < n {
		return nil, fmt.Errorf("the hosts %s count down: put the lower number first, and commas between ranges", span)
	}
	for n <= end {
		digits, open, step := fmt.Sprintf("%0*d", len(first), n), 0, 1
		for open < len(digits) && n%(10*step) == 0 && n+10*step-1 <= end {
			open, step = open+1, 10*step
		}
		globs = append(globs, digits[:len(digits)-open]+strings.Repeat("[0-9]", open))
		n += step
	}
	return globs, nil
}
