package diskmap

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/internal/byterange"
)

const (
	// lvmLabelAt is where pvcreate puts the label unless it is told otherwise.
	lvmLabelAt     = SectorSize
	maxLVMMetadata = 8 << 20
)

var errDamagedLVM = errors.New("its LVM metadata is damaged")

// physicalVolume is a partition that belongs to LVM.
type physicalVolume struct {
	Volume
	id string
	// metadata is the text that describes its volume group. It is empty without a group.
	metadata string
	tables   byterange.Set
}

// withLogicalVolumes replaces LVM's partitions by the logical volumes on them. If any of
// those is not linear, such as a thin pool or a snapshot, the partitions stay and get an
// Err, because a change to one such volume could damage another.
func withLogicalVolumes(layout Layout) Layout {
	isMember := func(v Volume) bool { return v.Kind == lvmMember && v.Err == nil }
	var members []Volume
	for _, v := range layout.Volumes {
		if isMember(v) {
			members = append(members, v)
		}
	}
	inner, err := readLVM(members)
	if err != nil {
		for i, v := range layout.Volumes {
			if isMember(v) {
				layout.Volumes[i].Err = err
			}
		}
		return layout
	}
	return Layout{
		Tables:  byterange.Union(layout.Tables, inner.Tables),
		Volumes: append(slices.DeleteFunc(layout.Volumes, isMember), inner.Volumes...),
	}
}

func readLVM(members []Volume) (layout Layout, err error) {
	physical := map[string]physicalVolume{}
	groups := map[string]*lvmSection{}
	for _, member := range members {
		pv, err := readPhysicalVolume(member)
		if err != nil {
			return Layout{}, err
		}
		if _, taken := physical[pv.id]; taken {
			return Layout{}, errDamagedLVM
		}
		physical[pv.id] = pv
		layout.Tables = byterange.Union(layout.Tables, pv.tables)
		described, err := parseLVM(pv.metadata)
		if err != nil {
			return Layout{}, err
		}
		for name, group := range described.sections {
			key := name + " " + group.text("id")
			// Each member has a copy of its group's metadata. The highest seqno is the newest.
			if known := groups[key]; known == nil || known.number("seqno") < group.number("seqno") {
				groups[key] = group
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(groups)) {
		volumes, err := logicalVolumes(groups[key], physical)
		if err != nil {
			return Layout{}, err
		}
		layout.Volumes = append(layout.Volumes, volumes...)
	}
	if len(layout.Volumes) > MaxVolumes {
		return Layout{}, fmt.Errorf("it has more than %d logical volumes", MaxVolumes)
	}
	return layout, nil
}

func readPhysicalVolume(v Volume) (pv physicalVolume, err error) {
	s := newScanner(v)
	pv.Volume = v
	s.keep(lvmLabelAt, SectorSize)
	label := s.read(lvmLabelAt, SectorSize)
	headerAt := le.Uint32(label[20:])
	if headerAt > SectorSize-40 {
		return pv, errDamagedLVM
	}
	pv.id = string(label[headerAt:][:32])
	// Two lists follow, each ended by zeros: the data areas, and the metadata areas.
	const areaSize = 16
	listsEnded := 0
	for area := label[headerAt+40:]; len(area) >= areaSize && listsEnded < 2; area = area[areaSize:] {
		offset := int64(le.Uint64(area))
		if offset == 0 {
			listsEnded++
			continue
		}
		if isMetadata := listsEnded == 1; isMetadata {
			if text := readLVMMetadata(s, offset); text != "" {
				pv.metadata = text
			}
		}
	}
	pv.tables, err = s.result()
	return pv, err
}

// readLVMMetadata returns the current text of a metadata area, which is a ring.
func readLVMMetadata(s *scanner, area int64) string {
	header := s.read(area, SectorSize)
	s.keep(area, SectorSize)
	areaSize := int64(le.Uint64(header[32:]))
	offset := int64(le.Uint64(header[40:]))
	size := int64(le.Uint64(header[48:]))
	valid := string(header[4:20]) == " LVM2 x[5A%r0N*>" &&
		offset >= 0 && offset <= areaSize && size >= 0 && size <= maxLVMMetadata
	if !s.check(valid, "LVM metadata") {
		return ""
	}
	// Text that reaches the area's end continues behind the header.
	head := min(size, areaSize-offset)
	s.keep(area+offset, head)
	s.keep(area+SectorSize, size-head)
	return string(s.read(area+offset, head)) + string(s.read(area+SectorSize, size-head))
}

func logicalVolumes(group *lvmSection, physical map[string]physicalVolume) ([]Volume, error) {
	var volumes []Volume
	listed := group.section("logical_volumes").sections
	for _, name := range slices.Sorted(maps.Keys(listed)) {
		volume := Volume{Name: "logical volume " + printable(group.name+"/"+name)}
		for i := range len(listed[name].sections) {
			segment := listed[name].section(fmt.Sprintf("segment%d", i+1))
			if err := volume.appendSegment(segment, group, physical); err != nil {
				return nil, err
			}
		}
		volume.identify()
		if volume.Kind == lvmMember {
			volume.Err = errors.New("it holds another LVM")
		}
		volumes = append(volumes, volume)
	}
	return volumes, nil
}

// appendSegment extends a logical volume by its next segment.
func (v *Volume) appendSegment(segment, group *lvmSection, physical map[string]physicalVolume) error {
	// LVM writes a linear segment as "striped" with one stripe, which is a pair of a
	// physical volume's name and the first extent on it.
	stripes := segment.values["stripes"]
	if segment.text("type") != "striped" || len(stripes) != 2 {
		return fmt.Errorf("%s is thin, striped, mirrored, cached or a snapshot", v.Name)
	}
	described := group.section("physical_volumes").section(stripes[0])
	pv, found := physical[strings.ReplaceAll(described.text("id"), "-", "")]
	if !found {
		return fmt.Errorf("a part of %s is on another disk", v.Name)
	}
	extentSize := group.number("extent_size") * SectorSize
	start := described.number("pe_start")*SectorSize + lvmNumber(stripes[1])*extentSize
	length := segment.number("extent_count") * extentSize
	inOrder := segment.number("start_extent")*extentSize == v.Size()
	if !inOrder || length <= 0 || !newScanner(pv.Volume).contains(start, length) {
		return errDamagedLVM
	}
	v.Pieces = append(v.Pieces, pv.onDisk(byterange.At(start, length))...)
	v.disk = pv.disk
	return nil
}
