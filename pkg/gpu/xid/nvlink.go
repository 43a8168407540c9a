package xid

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sickbay/sickbay/pkg/api/event"
	"github.com/sickbay/sickbay/pkg/gpu"
	"github.com/sickbay/sickbay/pkg/gpu/kernlog"
)

var (
	needsReset   = gpu.Severity{Fatal: true, Action: event.ActionResetGPU}
	needsRestart = gpu.Severity{Action: event.ActionRestartApp}

	hexWord     = regexp.MustCompile(`0x([[:xdigit:]]{1,8})\b`)
	nvlink5Text = regexp.MustCompile(`\b(Fatal|Nonfatal) +XC\d+ +i\d+ +Link +(-?\d{1,3})(.*)`)
)

func hexWords(text string) []uint32 {
	var words []uint32
	for _, match := range hexWord.FindAllStringSubmatch(text, -1) {
		word, _ := strconv.ParseUint(match[1], 16, 32) // the pattern allows only eight hex digits
		words = append(words, uint32(word))
	}
	return words
}

// survivable holds the bits of Xid 74's seven words that work can go on through.
var survivable = [7]uint32{
	0: 1<<0 | 1<<1 | 1<<20 | 1<<23 | 1<<30,
	4: 1<<20 | 1<<23 | 1<<26 | 1<<29,
}

// decodeNVLink4 judges Xid 74. It needs a reset unless its words show only harmless bits.
func decodeNVLink4(text string) gpu.Severity {
	if text == "" {
		return harmless
	}
	words := hexWords(text)
	if len(words) != len(survivable) || slices.Max(words) == 0 {
		return needsReset
	}
	for i, word := range words {
		if word&^survivable[i] != 0 {
			return needsReset
		}
	}
	return harmless
}

// unit is one source of NVLink 5 errors. The low bits of a report's first word name
// it, in a layout that changed with driver R575. The second word holds status bits.
type unit struct {
	xid           int
	before, since uint32 // its number before R575 (10 bits) and since (7 bits)
	reset         uint32 // status bits that call for a reset
	restart       uint32 // status bits that end the application, and leave the rest to Xid 154
	ignore        uint32 // status bits that call for nothing
}

const (
	injected = 1 << 31 // the status bit of an error made by software

	// The numbers, since R575, of the units that need more than their status bits.
	rxPipe, linkDown, firmwareEvent = 0x06, 0x11, 0x14
)

var units = []unit{
	{xid: 144, before: 0x021, since: 0x01, reset: 0x12, ignore: 0x2d},
	{xid: 145, before: 0x062, since: 0x03, ignore: injected},
	{xid: 145, before: 0x082, since: 0x04, reset: 0xc0, restart: 0x3f, ignore: 0x300 | injected},
	{xid: 145, before: 0x0a2, since: 0x05, reset: 0x02, ignore: 0x01 | injected},
	{xid: 145, before: 0x0c2, since: rxPipe, ignore: 0x0f | injected},
	{xid: 145, before: 0x0e2, since: 0x07, reset: 0x31, restart: 0x0c, ignore: 0x02 | injected},
	{xid: 145, before: 0x102, since: 0x08, reset: 0x120002, ignore: 0x10001 | injected},
	{xid: 146, before: 0x123, since: 0x09, reset: 0x04, ignore: 0x03 | injected},
	{xid: 146, before: 0x143, since: 0x0a, reset: 0x04, ignore: 0x03 | injected},
	{xid: 146, before: 0x143, since: 0x0b, reset: 0x04, ignore: 0x03 | injected},
	{xid: 146, before: 0x163, since: 0x0c, reset: 0x04, ignore: 0x03 | injected},
	{xid: 146, before: 0x163, since: 0x0d, reset: 0x04, ignore: 0x03 | injected},
	{xid: 147, before: 0x184, since: 0x0e, ignore: 0x01 | injected},
	{xid: 148, before: 0x005, since: 0x0f, ignore: injected},
	{xid: 149, before: 0x1c6, since: linkDown},
	{xid: 149, before: 0x226, since: 0x13, ignore: 0x03},
	{xid: 149, before: 0x246, since: firmwareEvent},
}

// orderlyLinkDown holds the reasons for a link going down that call for nothing,
// though the line says Fatal.
var orderlyLinkDown = []uint32{0x26, 0x28}

// decodeNVLink5 judges Xids 144 to 150. If the status words are missing or unknown, the
// Fatal or Nonfatal in the line decides.
func (s *Explained) decodeNVLink5(report kernlog.Report) {
	s.Severity = harmless
	match := nvlink5Text.FindStringSubmatch(report.Text)
	if match == nil {
		return
	}
	if match[1] == "Fatal" {
		s.Severity = needsReset
	}
	if link, _ := strconv.Atoi(match[2]); link >= 0 {
		s.Details["link"] = strconv.Itoa(link)
	}
	s.Details["unit"] = strings.TrimSpace(strings.TrimSuffix(report.Text, match[0]))

	words := hexWords(match[3])
	if len(words) < 2 {
		return
	}
	info, status := words[0], words[1]
	// Within one Xid, the unit numbers of the two layouts never collide. So the driver's
	// version, which a saved log may lack, is not needed.
	for _, u := range units {
		switch {
		case u.xid != report.Code:
		case info&0x3ff == u.before:
			s.decodeUnit(u, info, status, info&0x400 != 0)
			return
		case info&0x7f == u.since:
			s.decodeUnit(u, info, status, info&0x80 != 0)
			return
		}
	}
}

func (s *Explained) decodeUnit(u unit, info, status uint32, promoted bool) {
	switch {
	case u.since == linkDown:
		reason := info >> 20 & 0x3f
		s.Details["linkDownReason"] = fmt.Sprintf("0x%02x", reason)
		s.Severity = needsReset
		if slices.Contains(orderlyLinkDown, reason) {
			s.Severity = harmless
		}
	case u.since == firmwareEvent: // its status is a number, not bits
		if status == 3 {
			s.Severity = harmless
		}
	case status&u.reset != 0, u.since == rxPipe && promoted && status&0x07 != 0:
		s.Severity = needsReset
	case status == 0 || status&^(u.restart|u.ignore) != 0:
	case status&u.restart != 0:
		s.Severity = needsRestart
	default:
		s.Severity = harmless
	}
}
