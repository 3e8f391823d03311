package patch

import (
	"bytes"
	"cmp"
	"hash/crc32"
	"path"
	"slices"
)

const (
	// minSimilarity is the percentage that makes a rename, as in Git.
	minSimilarity = 50
	// maxChunk cuts long lines and binary files into pieces that can still match.
	maxChunk = 64
	// matchesPerFile leaves an added file other sources, if its best goes to another.
	matchesPerFile = 4
)

// The bounds of the search for similar files.
const (
	maxSimilarSize  = 2 << 20  // of one file
	maxSimilarFiles = 2000     // on each side
	maxSimilarBytes = 32 << 20 // on each side
	maxIndexed      = 1 << 20  // chunks of deleted files
	maxComparisons  = 1 << 27  // of two chunks
)

// pairSimilar pairs the files that are left, the most similar first.
func (p *pairing) pairSimilar() error {
	sources := unpaired(p.deleted, p.deletedIsPaired)
	targets := unpaired(p.added, p.addedIsPaired)
	sources, targets = shortlist(sources, targets), shortlist(targets, sources)
	if len(sources) == 0 || len(targets) == 0 {
		return nil
	}
	index, err := newChunkIndex(sources)
	if err != nil {
		return err
	}

	var matches []Rename
	for _, target := range targets {
		if index.comparisons > maxComparisons {
			break
		}
		found, err := index.matches(target)
		if err != nil {
			return err
		}
		slices.SortStableFunc(found, p.betterFirst)
		matches = append(matches, found[:min(len(found), matchesPerFile)]...)
	}
	slices.SortStableFunc(matches, p.betterFirst)
	for _, match := range matches {
		p.pair(match)
	}
	return nil
}

func (p *pairing) betterFirst(a, b Rename) int {
	if a.Similarity != b.Similarity {
		return cmp.Compare(b.Similarity, a.Similarity)
	}
	nameChanges := func(r Rename) int {
		if path.Base(p.deleted[r.Deleted].Path) == path.Base(p.added[r.Added].Path) {
			return 0
		}
		return 1
	}
	return cmp.Compare(nameChanges(a), nameChanges(b))
}

// listed is a candidate with its place in an argument of FindRenames.
type listed struct {
	*Candidate
	place int
}

func unpaired(candidates []Candidate, isPaired []bool) []listed {
	var files []listed
	for i, file := range candidates {
		if !isPaired[i] && !file.isLink() && file.Size > 0 && file.Size <= maxSimilarSize {
			files = append(files, listed{&candidates[i], i})
		}
	}
	return files
}

// shortlist returns the files that are worth reading, within the bounds. Those that have
// the name of one of the others come first, since most renames move a file.
func shortlist(files, others []listed) []listed {
	names := map[string]bool{}
	sizes := make([]int64, len(others))
	for i, other := range others {
		names[path.Base(other.Path)] = true
		sizes[i] = other.Size
	}
	slices.Sort(sizes)
	hasPeerInSize := func(size int64) bool {
		i, _ := slices.BinarySearch(sizes, size*minSimilarity/100)
		return i < len(sizes) && sizes[i]*minSimilarity/100 <= size
	}

	var chosen []listed
	room := int64(maxSimilarBytes)
	for _, sharesName := range []bool{true, false} {
		for _, file := range files {
			fits := len(chosen) < maxSimilarFiles && file.Size <= room
			if fits && names[path.Base(file.Path)] == sharesName && hasPeerInSize(file.Size) {
				chosen = append(chosen, file)
				room -= file.Size
			}
		}
	}
	return chosen
}

// chunkIndex finds the deleted files that have a chunk.
type chunkIndex struct {
	sources     []listed
	entries     []indexEntry // in order of hash
	comparisons int
}

// indexEntry says how many bytes of a source are in chunks with one hash.
type indexEntry struct {
	hash          uint32
	source, bytes int32
}

func newChunkIndex(sources []listed) (*chunkIndex, error) {
	index := &chunkIndex{sources: sources}
	for i, source := range sources {
		if len(index.entries) > maxIndexed {
			break
		}
		chunks, err := chunksOf(source.Side)
		if err != nil {
			return nil, err
		}
		for hash, size := range chunks {
			index.entries = append(index.entries, indexEntry{hash, int32(i), size})
		}
	}
	slices.SortFunc(index.entries, func(a, b indexEntry) int { return cmp.Compare(a.hash, b.hash) })
	return index, nil
}

// matches returns a rename from each source that is similar enough to target.
func (index *chunkIndex) matches(target listed) ([]Rename, error) {
	chunks, err := chunksOf(target.Side)
	if err != nil {
		return nil, err
	}
	byHash := func(entry indexEntry, hash uint32) int { return cmp.Compare(entry.hash, hash) }
	shared := make([]int32, len(index.sources))
	for hash, size := range chunks {
		i, _ := slices.BinarySearchFunc(index.entries, hash, byHash)
		for ; i < len(index.entries) && index.entries[i].hash == hash; i++ {
			shared[index.entries[i].source] += min(size, index.entries[i].bytes)
			index.comparisons++
		}
	}

	var found []Rename
	for i, source := range index.sources {
		percent := int(int64(shared[i]) * 100 / max(source.Size, target.Size))
		if percent >= minSimilarity {
			// The same lines in another order must not pass for an unchanged file.
			similarity := min(percent, 99)
			found = append(found, Rename{Deleted: source.place, Added: target.place, Similarity: similarity})
		}
	}
	return found, nil
}

// chunksOf cuts a file into lines, and returns how many bytes it has under each hash.
func chunksOf(side Side) (map[uint32]int32, error) {
	content, err := side.read()
	if err != nil {
		return nil, err
	}
	chunks := map[uint32]int32{}
	for line := range bytes.Lines(content) {
		for chunk := range slices.Chunk(line, maxChunk) {
			chunks[crc32.ChecksumIEEE(chunk)] += int32(len(chunk))
		}
	}
	return chunks, nil
}
