package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var background = context.Background()

func (j job) millis(name string) time.Duration {
	return time.Duration(j.number(name)) * time.Millisecond
}

func options(j job) []kgo.Opt {
	codec := map[string]kgo.CompressionCodec{
		"none": kgo.NoCompression(), "lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	}[j["codec"]]
	opts := []kgo.Opt{
		kgo.SeedBrokers(strings.Split(j["bootstrap"], ",")...),
		kgo.ClientID("bench"),
		kgo.DisableClientMetrics(),
		kgo.RequiredAcks(kgo.AllISRAcks()),
		kgo.ProducerBatchCompression(codec),
		kgo.ProducerLinger(j.millis("linger")),
		kgo.ProducerBatchMaxBytes(int32(j.number("batch"))),
		// At most the 32 MiB of rdkafka and krafka, counted in records because that is cheaper.
		kgo.MaxBufferedRecords(min(100_000, 32<<20/j.number("size"))),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.FetchMaxWait(j.millis("wait")),
		kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()),
	}
	if j["ca"] != "" {
		pem, err := os.ReadFile(j["ca"])
		check(err)
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(pem)
		opts = append(opts, kgo.DialTLSConfig(&tls.Config{RootCAs: roots}))
	}
	return opts
}

func connect(opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(opts...)
	check(err)
	check(client.Ping(background))
	return client
}

type writer struct {
	*kgo.Client
	topic string
}

var outgoing = sync.Pool{New: func() any { return new(kgo.Record) }}

func acknowledged(record *kgo.Record, err error) {
	check(err)
	outgoing.Put(record)
}

func (w writer) send(key, value []byte) {
	record := outgoing.Get().(*kgo.Record)
	*record = kgo.Record{Topic: w.topic, Key: key, Value: value}
	w.Produce(background, record, acknowledged)
}

func primed(j job) writer {
	w := writer{connect(options(j)...), j["topic"]}
	w.send(nil, []byte{})
	check(w.Flush(background))
	return w
}

type reader struct{ *kgo.Client }

func connectReader(j job) reader {
	opts := append(options(j), kgo.WithPools(&incoming))
	if j["group"] != "" {
		opts = append(opts, kgo.ConsumerGroup(j["group"]))
	}
	return reader{connect(opts...)}
}

func (r reader) start(j job) {
	if j["group"] != "" {
		r.AddConsumeTopics(j["topic"])
		return
	}
	partitions := map[int32]kgo.Offset{}
	for partition := range int32(j.number("partitions")) {
		partitions[partition] = kgo.NewOffset().At(0)
	}
	r.AddConsumePartitions(map[string]map[int32]kgo.Offset{j["topic"]: partitions})
}

// poll reports whether it was cancelled.
func (r reader) poll(ctx context.Context, each func(key, value []byte)) bool {
	fetches := r.PollFetches(ctx)
	if errors.Is(fetches.Err0(), context.Canceled) {
		return true
	}
	check(fetches.Err())
	fetches.EachRecord(func(record *kgo.Record) {
		each(record.Key, record.Value)
		record.Recycle()
	})
	return false
}

// pools lets franz-go reuse what it would allocate for each fetched batch.
type pools struct {
	bytes   slices[byte]
	wire    slices[kmsg.Record]
	records slices[kgo.Record]
}

var incoming pools

func (p *pools) GetDecompressBytes(compressed []byte, _ kgo.CompressionCodecType) []byte {
	return p.bytes.get(4 * len(compressed))[:0]
}
func (p *pools) PutDecompressBytes(s []byte)     { p.bytes.Put(&s) }
func (p *pools) GetKRecords(n int) []kmsg.Record { return p.wire.get(n) }
func (p *pools) PutKRecords(s []kmsg.Record)     { p.wire.Put(&s) }
func (p *pools) GetRecords(n int) []kgo.Record   { return p.records.get(n) }
func (p *pools) PutRecords(s []kgo.Record)       { p.records.Put(&s) }

type slices[T any] struct{ sync.Pool }

func (p *slices[T]) get(n int) []T {
	if s, ok := p.Get().(*[]T); ok && cap(*s) >= n {
		return (*s)[:n]
	}
	return make([]T, n)
}
