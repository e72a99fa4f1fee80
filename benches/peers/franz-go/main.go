// The franz-go contender. It follows workload/src/modes.rs, which describes the jobs.
package main

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"os"
	"runtime/debug"
	"strconv"
	"strings"
)

const idStart, idEnd = 7, 15

var stdin = bufio.NewScanner(os.Stdin)

func main() {
	// Memory for CPU, as in franz-go's own benchmark.
	debug.SetGCPercent(400)
	modes := map[string]func(job){
		"produce": produce, "consume": consume, "transform": transform, "paced": paced, "lifecycle": lifecycle,
		"queue": queue,
	}
	for stdin.Scan() {
		j := job{}
		for _, field := range strings.Split(stdin.Text(), "\t") {
			name, value, _ := strings.Cut(field, "=")
			j[name] = value
		}
		modes[j["mode"]](j)
		fmt.Println("closed")
	}
}

type job map[string]string

func (j job) number(name string) int {
	n, _ := strconv.Atoi(j[name])
	return n
}

// measured does the work between the driver's two readings.
func measured(work func() string) {
	fmt.Println("ready")
	stdin.Scan()
	fmt.Println("done" + work())
	stdin.Scan()
}

type corpus struct {
	bytes []byte
	size  int
	keyed bool
}

func loadCorpus(j job) corpus {
	bytes, err := os.ReadFile(j["corpus"])
	check(err)
	return corpus{bytes, j.number("size"), j["keyed"] == "true"}
}

func (c corpus) each(from, to int, visit func(key, value []byte)) {
	at := from * c.size % len(c.bytes)
	for range to - from {
		value := c.bytes[at : at+c.size]
		if at += c.size; at == len(c.bytes) {
			at = 0
		}
		if c.keyed {
			visit(value[idStart:idEnd], value)
		} else {
			visit(nil, value)
		}
	}
}

type tally struct {
	count    int
	checksum uint64
}

func (t *tally) add(key, value []byte) {
	if len(value) >= idEnd {
		t.count++
		t.checksum += binary.LittleEndian.Uint64(value[idStart:]) + uint64(len(key)+len(value))
	}
}

func (t *tally) findings() string {
	return fmt.Sprintf("\tcount=%d\tchecksum=%d", t.count, t.checksum)
}

func list(name string, values []int64) string {
	return "\t" + name + "=" + strings.ReplaceAll(strings.Trim(fmt.Sprint(values), "[]"), " ", ",")
}

func check(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
