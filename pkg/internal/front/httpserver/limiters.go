package httpserver

import (
	"maps"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// limiters holds a token bucket for each key that was seen lately.
type limiters struct {
	mu      sync.Mutex
	buckets map[string]*rate.Limiter
	swept   time.Time
}

func (l *limiters) allow(key string, perMinute int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.buckets == nil {
		l.buckets = map[string]*rate.Limiter{}
	}
	// A full bucket acts like a new one, so drop it: only recent callers then take memory.
	if time.Since(l.swept) > time.Minute {
		l.swept = time.Now()
		maps.DeleteFunc(l.buckets, func(_ string, bucket *rate.Limiter) bool {
			return bucket.Tokens() >= float64(bucket.Burst())
		})
	}
	if bucket := l.buckets[key]; bucket == nil || bucket.Burst() != perMinute {
		l.buckets[key] = rate.NewLimiter(rate.Limit(perMinute)/60, perMinute)
	}
	return l.buckets[key].Allow()
}
