package wal

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"
	"sync"
)

// A batch is cut into sectors, the unit that a disk writes whole:
//
//	checksum (4) | the batch's number (4) | its length (4) | data (499) | trailer (1)
//
// Files are filled with zeros ahead of the log's end, so a sector that a crash
// kept from the disk, or cut short, lacks its trailer. One with a trailer and a wrong
// checksum is damage. That tells the two apart even in the last batch.
const (
	sectorSize       = 512
	sectorHeaderSize = 12
	sectorDataSize   = sectorSize - sectorHeaderSize - 1
	trailer          = 0xff
)

// castagnoli is made on first use, or it would slow the start of every program that links this package.
var castagnoli = sync.OnceValue(func() *crc32.Table { return crc32.MakeTable(crc32.Castagnoli) })

// appendSectors encodes a batch, which must not be empty.
func appendSectors(buf []byte, number uint32, batch []byte) []byte {
	buf = slices.Grow(buf, int(Footprint(len(batch))))
	for rest := batch; len(rest) > 0; {
		buf = append(buf, make([]byte, sectorSize)...)
		sector := buf[len(buf)-sectorSize:]
		binary.LittleEndian.PutUint32(sector[4:], number)
		binary.LittleEndian.PutUint32(sector[8:], uint32(len(batch)))
		rest = rest[copy(sector[sectorHeaderSize:sectorHeaderSize+sectorDataSize], rest):]
		sector[sectorSize-1] = trailer
		binary.LittleEndian.PutUint32(sector, crc32.Checksum(sector[4:], castagnoli()))
	}
	return buf
}

// scan returns a segment's whole batches and the offset of their end.
func scan(data []byte) (batches [][]byte, end int64, err error) {
	var batch []byte
	torn := false
	for at := 0; at+sectorSize <= len(data); at += sectorSize {
		sector := data[at : at+sectorSize]
		if sector[sectorSize-1] == 0 {
			torn = true
			continue
		}
		if binary.LittleEndian.Uint32(sector) != crc32.Checksum(sector[4:], castagnoli()) {
			return nil, 0, fmt.Errorf("wrong checksum at byte %d", at)
		}
		// A batch is begun only once the one before it is synced.
		if binary.LittleEndian.Uint32(sector[4:]) != uint32(len(batches)) {
			return nil, 0, fmt.Errorf("data is missing before byte %d", at)
		}
		missing := int64(binary.LittleEndian.Uint32(sector[8:])) - int64(len(batch))
		if torn || missing <= 0 {
			torn = true
			continue
		}
		batch = append(batch, sector[sectorHeaderSize:sectorHeaderSize+min(missing, sectorDataSize)]...)
		if missing <= sectorDataSize {
			batches = append(batches, batch)
			batch = nil
			end = int64(at + sectorSize)
		}
	}
	return batches, end, nil
}

// Footprint is how many bytes of the disk a batch of the given size takes.
func Footprint(size int) int64 { return int64((size+sectorDataSize-1)/sectorDataSize) * sectorSize }
