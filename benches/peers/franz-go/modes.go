package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const commitInterval = 100 * time.Millisecond

func produce(j job) {
	c, w := loadCorpus(j), primed(j)
	defer w.Close()
	count, threads := j.number("count"), j.number("threads")
	measured(func() string {
		var senders sync.WaitGroup
		for n := range threads {
			senders.Go(func() { c.each(count*n/threads, count*(n+1)/threads, w.send) })
		}
		senders.Wait()
		check(w.Flush(background))
		return ""
	})
}

func consume(j job) {
	r, count := connectReader(j), j.number("count")
	defer r.Close()
	measured(func() string {
		r.start(j)
		var t tally
		for t.count < count {
			r.poll(background, t.add)
		}
		return t.findings()
	})
}

func queue(j job) {
	r := reader{connect(append(options(j),
		kgo.WithPools(&incoming), kgo.ShareGroup(j["group"]), kgo.ShareMaxRecords(10_000))...)}
	defer r.Close()
	count := j.number("count")
	measured(func() string {
		r.AddConsumeTopics(j["topic"])
		var t tally
		for t.count < count {
			r.poll(background, t.add)
		}
		r.MarkAcks(kgo.AckAccept)
		check(r.FlushAcks(background))
		return t.findings()
	})
}

func transform(j job) {
	session, err := kgo.NewGroupTransactSession(
		append(options(j), kgo.ConsumerGroup(j["group"]), kgo.TransactionalID(j["group"]))...)
	check(err)
	defer session.Close()
	_, _, err = session.Client().ProducerID(background)
	check(err)
	w, count := writer{session.Client(), j["output"]}, j.number("count")
	measured(func() string {
		w.AddConsumeTopics(j["topic"])
		var t tally
		for t.count < count {
			fetches := session.PollRecords(background, 10_000)
			check(session.Begin())
			for began := time.Now(); ; fetches = session.PollRecords(background, 10_000) {
				check(fetches.Err())
				fetches.EachRecord(func(record *kgo.Record) {
					t.add(record.Key, record.Value)
					w.send(record.Key, record.Value)
				})
				if t.count >= count || time.Since(began) >= commitInterval {
					break
				}
			}
			committed, err := session.End(background, kgo.TryCommit)
			check(err)
			if !committed {
				check(errors.New("a transaction was aborted"))
			}
		}
		return t.findings()
	})
}

func paced(j job) {
	c, w, r := loadCorpus(j), primed(j), connectReader(j)
	defer w.Close()
	defer r.Close()
	r.start(j)
	for reading := false; !reading; {
		r.poll(background, func(_, _ []byte) { reading = true })
	}
	count, burst, gap := j.number("count"), j.number("burst"), j.millis("gap")
	measured(func() string {
		began := time.Now()
		now := func() int64 { return time.Since(began).Microseconds() }
		go func() {
			for first := 0; first < count; first += burst {
				time.Sleep(time.Until(began.Add(gap * time.Duration(first/burst+1))))
				c.each(first, min(count, first+burst), func(key, value []byte) {
					value = bytes.Clone(value)
					binary.LittleEndian.PutUint64(value[len(value)-8:], uint64(now()))
					w.send(key, value)
				})
			}
		}()
		var t tally
		latencies := make([]int64, 0, count)
		for t.count < count {
			r.poll(background, func(key, value []byte) {
				t.add(key, value)
				latencies = append(latencies, now()-int64(binary.LittleEndian.Uint64(value[len(value)-8:])))
			})
		}
		return t.findings() + list("latency", latencies)
	})
}

func lifecycle(j job) {
	measured(func() string {
		var t tally
		var first, wakeup, closing []int64
		for began := time.Now(); len(first) == 0 || time.Since(began) < j.millis("duration"); {
			opened := time.Now()
			r := connectReader(j)
			r.start(j)
			for t.count == len(first) {
				r.poll(background, func(key, value []byte) {
					if t.count == len(first) {
						t.add(key, value)
					}
				})
			}
			first = append(first, time.Since(opened).Microseconds())
			wakeup = append(wakeup, timeWakeup(r, j.millis("gap"), j["stalled"] == "true").Microseconds())
			closed := time.Now()
			r.Close()
			closing = append(closing, time.Since(closed).Microseconds())
		}
		return t.findings() + list("first", first) + list("wakeup", wakeup) + list("close", closing)
	})
}

func timeWakeup(r reader, gap time.Duration, stalled bool) time.Duration {
	ctx, cancel := context.WithCancel(background)
	wokenAt := make(chan time.Time, 1)
	wakeLater := func() {
		time.Sleep(gap)
		wokenAt <- time.Now()
		cancel()
	}
	if stalled {
		wakeLater()
	} else {
		go wakeLater()
	}
	for !r.poll(ctx, func(_, _ []byte) {}) {
	}
	return time.Since(<-wokenAt)
}
