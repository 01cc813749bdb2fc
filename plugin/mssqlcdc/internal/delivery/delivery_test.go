package delivery

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/batch"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
)

var (
	tableA = &format.Table{Info: change.Table{Schema: "dbo", Name: "a"}, Instance: "dbo_a"}
	tableB = &format.Table{Info: change.Table{Schema: "dbo", Name: "b"}, Instance: "dbo_b"}
)

// insert returns the change with a number, which is in its LSN and its seqval.
func insert(table *format.Table, number int) format.Message {
	at := lsn.LSN{8: byte(number >> 8), 9: byte(number)}
	return format.Message{Table: table, Op: change.Insert, Position: lsn.Position{LSN: at, Seq: at, Step: 2}}
}

func numberOf(message format.Message) int {
	return int(message.Position.LSN[8])<<8 | int(message.Position.LSN[9])
}

func inserts(first, last int) (messages []format.Message) {
	for number := first; number <= last; number++ {
		messages = append(messages, insert(tableA, number))
	}
	return messages
}

// attempt is the numbers of the messages that are sent.
type attempt struct {
	numbers []int
	sender  Sender
}

// failedAt is an error that names messages by their indexes.
type failedAt []int

func (failedAt) Error() string { return "refused: hunter2" }

func (attempt) Failed(err error) []int {
	named, _ := errors.AsType[failedAt](err)
	return named
}

// rig is a Delivery with all that surrounds it. It must be made in a synctest bubble.
type rig struct {
	t        *testing.T
	delivery *Delivery[attempt]
	watch    *Watch
	batches  chan batch.Batch
	ended    chan struct{}

	// mu guards the following.
	mu         sync.Mutex
	tenure     int64
	generation int
	tracked    int
	// acknowledged numbers batches from 1, and delivered has the numbers of messages.
	acknowledged, delivered []int
	lines                   []string
	// blocks has all that the watch has observed.
	blocks []*Block
}

func newRig(t *testing.T, maxInFlight int, direct bool) *rig {
	r := &rig{t: t, batches: make(chan batch.Batch, 100), ended: make(chan struct{}), tenure: 1}
	r.watch = NewWatch(r)
	r.delivery = New(Config[attempt]{
		Batches: r.batches, Keeper: r, Tenure: r.currentTenure, MaxInFlight: maxInFlight, Watch: r.watch, Log: r,
		IsDirect: func() bool { return direct },
		Prepare: func(messages []format.Message, sender Sender) attempt {
			return attempt{numbersOf(messages), sender}
		},
		Delivered: func(messages []format.Message) {
			r.locked(func() { r.delivered = append(r.delivered, numbersOf(messages)...) })
		},
	})
	go r.watch.Run(t.Context(), func(block *Block) { r.locked(func() { r.blocks = append(r.blocks, block) }) })
	return r
}

func numbersOf(messages []format.Message) (numbers []int) {
	for _, each := range messages {
		numbers = append(numbers, numberOf(each))
	}
	return numbers
}

func (r *rig) locked(do func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	do()
}

func (r *rig) Track(checkpoint.State, bool) func() {
	r.tracked++
	number := r.tracked
	return func() { r.locked(func() { r.acknowledged = append(r.acknowledged, number) }) }
}

func (r *rig) Generation() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.generation
}

// currentTenure takes the number 0 for a lock that is not held.
func (r *rig) currentTenure() (change.Tenure, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return change.Tenure{Checkpoint: "id", Number: r.tenure}, r.tenure != 0
}

func (r *rig) logf(level, format string, args []any) {
	r.locked(func() { r.lines = append(r.lines, level+" "+fmt.Sprintf(format, args...)) })
}

func (r *rig) Infof(format string, args ...any)  { r.logf("info", format, args) }
func (r *rig) Warnf(format string, args ...any)  { r.logf("warn", format, args) }
func (r *rig) Errorf(format string, args ...any) { r.logf("error", format, args) }

func (r *rig) logged(prefix string) (lines []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, line := range r.lines {
		if strings.HasPrefix(line, prefix) {
			lines = append(lines, line)
		}
	}
	return lines
}

func (r *rig) read(messages ...format.Message) {
	r.batches <- batch.Batch{Messages: messages, State: checkpoint.State{Generation: r.Generation()}}
}

// tryNext returns a nil function if nothing is sent for longer than any pause.
func (r *rig) tryNext() (attempt, func(error)) {
	ctx, cancel := context.WithTimeout(r.t.Context(), 8*time.Second)
	defer cancel()
	sent, answer, _ := r.delivery.Next(ctx, r.ended)
	return sent, answer
}

func (r *rig) next() (attempt, func(error)) {
	r.t.Helper()
	sent, answer := r.tryNext()
	require.NotNil(r.t, answer, "nothing is sent")
	return sent, answer
}

func (r *rig) isDrained() bool {
	select {
	case <-r.delivery.Drained():
		return true
	default:
		return false
	}
}

func TestWhatIsSentAgainAfterARejection(t *testing.T) {
	whole := errors.New("down")
	for name, test := range map[string]struct {
		direct  bool
		answers []error
		want    string
	}{
		"an error that names nothing":         {true, []error{whole}, "[1 2 3 4] [1 2 3 4] [5]"},
		"the first message":                   {true, []error{failedAt{0, 3}}, "[1 2 3 4] [1 2 3 4] [5]"},
		"the first, which may be any":         {false, []error{failedAt{0}, nil, failedAt{0}}, "[1 2 3 4] [1 2] [3 4] [3] [4] [5]"},
		"a later one, in a direct pipeline":   {true, []error{failedAt{2, 3}}, "[1 2 3 4] [3 4] [5]"},
		"a later one, in any other":           {false, []error{failedAt{2, 3}}, "[1 2 3 4] [1 2] [3 4] [5]"},
		"those ahead of it fail too":          {false, []error{failedAt{3}, whole, failedAt{1}}, "[1 2 3 4] [1 2 3] [1 2 3] [1] [2 3] [4] [5]"},
		"the rest fails after those ahead do": {false, []error{failedAt{1}, nil, whole}, "[1 2 3 4] [1] [2 3 4] [2 3 4] [5]"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, 1, test.direct)
				r.read(inserts(1, 4)...)
				r.read()
				r.read(inserts(5, 5)...)
				close(r.batches)

				var attempts []string
				for sent, answer := r.tryNext(); answer != nil; sent, answer = r.tryNext() {
					assert.False(t, r.isDrained())
					assert.Equal(t, sent.numbers[0] == 5, slices.Contains(r.acknowledged, 1), "a batch is acknowledged with its last message")
					var err error
					if len(attempts) < len(test.answers) {
						err = test.answers[len(attempts)]
					}
					attempts = append(attempts, fmt.Sprint(sent.numbers))
					answer(err)
				}
				assert.Equal(t, test.want, strings.Join(attempts, " "))
				assert.Equal(t, []int{1, 2, 3, 4, 5}, r.delivered)
				assert.ElementsMatch(t, []int{1, 2, 3}, r.acknowledged)
				assert.True(t, r.isDrained())
			})
		})
	}
}

func TestHalvingFindsTheMessageAtFault(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, false)
		messages := inserts(1, 5000)
		messages[3210].Table = tableB
		r.read(messages...)
		volume := 0
		for start := time.Now(); time.Since(start) < 2*failingTime; {
			sent, answer := r.next()
			volume += len(sent.numbers)
			if slices.Contains(sent.numbers, 3211) {
				answer(failedAt{0})
			} else {
				answer(nil)
			}
		}
		block := r.blockAfter(time.Second)
		assert.Equal(t, []string{"dbo.b", messages[3210].PositionText()}, []string{block.Table, block.Position})
		assert.Len(t, r.delivered, 3210)
		assert.Less(t, volume, 4*len(messages))
	})
}

func TestBatchThatOurOutputRefusesBehindASwitchStaysWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, false)
		r.read(inserts(1, 4)...)
		for range 3 {
			sent, answer := r.next()
			assert.Len(t, sent.numbers, 4)
			r.watch.Block("pg", link.Refusal{Reason: "it is restarting"})
			answer(failedAt{0, 1, 3})
		}
	})
}

func TestNothingIsSentWithoutTheLock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, false)
		r.read(inserts(1, 1)...)
		r.read(inserts(2, 2)...)
		_, answer := r.next()
		_, none := r.tryNext() // prepares the second batch
		require.Nil(t, none)
		answer(nil)

		r.locked(func() { r.tenure = 0 })
		_, none = r.tryNext()
		require.Nil(t, none)
		r.locked(func() { r.tenure = 2 })
		sent, _ := r.next()
		assert.Equal(t, attempt{[]int{2}, Sender{Tenure: change.Tenure{Checkpoint: "id", Number: 2}}}, sent)
	})
}

func TestReaderIsToldWhenABatchNoLongerWaits(t *testing.T) {
	for _, dropped := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, 1, false)
			leaving := make(chan struct{})
			hasLeft := func() bool {
				select {
				case <-leaving:
					return true
				default:
					return false
				}
			}
			r.read(inserts(1, 1)...)
			r.batches <- batch.Batch{Messages: inserts(2, 2), Leaving: leaving}
			_, answer := r.next()
			r.tryNext() // prepares the second batch
			assert.False(t, hasLeft())
			if dropped {
				r.locked(func() { r.generation++ })
			}
			answer(nil)
			r.tryNext()
			assert.True(t, hasLeft())
		})
	}
}

func TestBatchesOfAnEarlierGenerationAreDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, false)
		r.read(inserts(1, 1)...)
		r.read(inserts(2, 2)...)
		_, answer := r.next()
		answer(errors.New("down"))
		r.locked(func() { r.generation++ })
		r.read(inserts(3, 3)...)

		sent, answer := r.next()
		assert.Equal(t, []int{3}, sent.numbers)
		answer(nil)
		assert.Equal(t, []int{3}, r.acknowledged)
		assert.Nil(t, r.blockAfter(time.Hour), "a dropped batch is waited for no longer")
	})
}

func TestEndedInputSendsNothingAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, false)
		r.read(inserts(1, 1)...)
		_, answer := r.next()
		answer(errors.New("down"))
		time.Sleep(time.Minute)
		close(r.ended)
		_, _, err := r.delivery.Next(t.Context(), r.ended)
		require.ErrorIs(t, err, ErrEnded)
	})
}

// write is a pipeline that cuts a batch into groups, folds each into its last message, and fails some.
// It returns the numbers that arrived, and names only the last message of a group that did not, or if it misleads, any.
func write(random *rand.Rand, numbers []int, groupSize int, misleads bool) (arrived []int, err error) {
	if random.IntN(8) == 0 {
		return nil, errors.New("down")
	}
	var failed failedAt
	for start := 0; start < len(numbers); start += groupSize {
		end := min(start+groupSize, len(numbers))
		if random.IntN(5) == 0 {
			failed = append(failed, end-1)
		} else {
			arrived = append(arrived, numbers[start:end]...)
		}
	}
	if failed != nil && misleads {
		return arrived, failedAt{random.IntN(len(numbers))}
	}
	if failed != nil {
		return arrived, failed
	}
	return arrived, nil
}

func TestEveryMessageArrivesWhateverThePipelineDoes(t *testing.T) {
	for seed := range uint64(150) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { deliverAtRandom(t, rand.New(rand.NewPCG(seed, 0))) })
		})
	}
}

func deliverAtRandom(t *testing.T, random *rand.Rand) {
	maxInFlight, groupSize := max(1, random.IntN(6)-2), 1+random.IntN(3)
	misleads := random.IntN(2) == 0
	r := newRig(t, maxInFlight, groupSize == 1 && !misleads)
	var batches [][]int
	total := 0
	for range 1 + random.IntN(8) {
		messages := inserts(total+1, total+random.IntN(30))
		batches, total = append(batches, numbersOf(messages)), total+len(messages)
		r.read(messages...)
	}
	close(r.batches)

	// lastArrival has the place of each message's last arrival, which is the one that a copy keeps.
	lastArrival, arrivals := map[int]int{}, 0
	var out []func()
	for steps := 0; !r.isDrained(); steps++ {
		require.Less(t, steps, 5000, "it makes no progress")
		r.locked(func() { r.tenure = int64(random.IntN(8)) })
		if sent, answer := r.tryNext(); answer != nil {
			require.Equal(t, r.tenure, sent.sender.Tenure.Number)
			require.NotZero(t, r.tenure)
			out = append(out, func() {
				arrived, err := write(random, sent.numbers, groupSize, misleads)
				for _, number := range arrived {
					arrivals++
					lastArrival[number] = arrivals
				}
				answer(err)
			})
		}
		require.LessOrEqual(t, len(out), maxInFlight)
		if len(out) > 0 && random.IntN(4) > 0 {
			i := random.IntN(len(out))
			out[i]()
			out = slices.Delete(out, i, i+1)
		}
		for _, number := range r.acknowledged {
			for _, message := range batches[number-1] {
				if lastArrival[message] == 0 {
					t.Fatalf("batch %d is acknowledged, and message %d has not arrived", number, message)
				}
			}
		}
	}

	all := numbersOf(inserts(1, total))
	assert.Len(t, r.acknowledged, len(batches))
	assert.ElementsMatch(t, all, r.delivered, "each is counted once")
	if maxInFlight == 1 {
		assert.True(t, slices.IsSortedFunc(all, func(a, b int) int { return lastArrival[a] - lastArrival[b] }), "the last arrivals are in order")
	}
	assert.Nil(t, r.blockAfter(time.Minute))
}
