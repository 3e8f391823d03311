package audit

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// maxLine is well above any line that the trail writes. A longer one is damage, and is
// passed over like any other line that is no entry.
const maxLine = 4 << 20

// part is a range of whole lines in a file of the trail.
type part struct {
	file       *os.File
	start, end int64
}

// openFiles returns the trail as it is now, oldest first. What is written or rotated later
// changes nothing for the reader.
func (t Trail) openFiles() ([]part, error) {
	// The archive comes first, so that a file which moves there meanwhile is not read twice.
	archived, err := t.archive().openOwnFiles()
	if err != nil {
		return nil, err
	}
	recent, err := t.openOwnFiles()
	if err != nil {
		closeAll(archived)
		return nil, err
	}
	return append(archived, recent...), nil
}

func (t Trail) openOwnFiles() ([]part, error) {
	// The current file is opened first, so that a rotation meanwhile loses no line.
	current, currentInfo, err := openPart(filepath.Join(t.dir, currentFile))
	if errors.Is(err, fs.ErrNotExist) {
		return t.openRotated(nil)
	}
	if err != nil {
		return nil, err
	}
	rotated, err := t.openRotated(currentInfo)
	if err != nil {
		_ = current.file.Close()
		return nil, err
	}
	return append(rotated, current), nil
}

// openRotated opens the rotated files that are older than current, which may be nil.
func (t Trail) openRotated(current fs.FileInfo) ([]part, error) {
	var parts []part
	for _, path := range t.rotatedFiles() {
		rotated, info, err := openPart(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			closeAll(parts)
			return nil, err
		}
		if os.SameFile(info, current) { // it has been rotated since it was opened
			_ = rotated.file.Close()
			break
		}
		parts = append(parts, rotated)
	}
	return parts, nil
}

func openPart(path string) (part, fs.FileInfo, error) {
	file, err := os.Open(path)
	if err != nil {
		return part{}, nil, err
	}
	info, err := file.Stat()
	if err != nil {
		return part{}, nil, errors.Join(err, file.Close())
	}
	return part{file: file, end: info.Size()}, info, nil
}

func closeAll(parts []part) {
	for _, p := range parts {
		_ = p.file.Close()
	}
}

// eachEntry reads the parts from their start.
func eachEntry(parts []part, visit func(Entry) error) error {
	lines := bufio.NewReaderSize(nil, maxLine)
	for _, p := range parts {
		lines.Reset(io.NewSectionReader(p.file, p.start, p.end-p.start))
		for atEnd := false; !atEnd; {
			line, err := lines.ReadSlice('\n')
			atEnd = errors.Is(err, io.EOF)
			if err != nil && !atEnd && !errors.Is(err, bufio.ErrBufferFull) {
				return err
			}
			var entry Entry
			if json.Unmarshal(line, &entry) != nil {
				continue
			}
			if err := visit(entry); err != nil {
				return err
			}
		}
	}
	return nil
}

// findLast reads from the end, and returns the offset of the first entry for which stop is true.
func (p part) findLast(stop func(Entry) bool) (offset int64, ok bool, err error) {
	buffer := make([]byte, min(maxLine, p.end-p.start))
	for end := p.end; end > p.start; {
		start := max(end-maxLine, p.start)
		window := buffer[:end-start]
		if _, err := p.file.ReadAt(window, start); err != nil {
			return 0, false, err
		}
		// The first line may begin before the window. It is left for the next one.
		lines := slices.Collect(bytes.Lines(window))
		if start > p.start && len(lines) > 1 {
			lines = lines[1:]
		}
		for _, line := range slices.Backward(lines) {
			end -= int64(len(line))
			var entry Entry
			if json.Unmarshal(line, &entry) == nil && stop(entry) {
				return end, true, nil
			}
		}
	}
	return 0, false, nil
}
