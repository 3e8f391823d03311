package store

import "path/filepath"

// This file names everything in the state directory. No other package builds a path
// from Home.Dir.

// The names at the top of a home that this package uses itself.
const (
	homeFile  = "home.json"  // the format of the layout
	placeFile = "place.json" // where the home was last used

	keptDir    = "vms"     // a folder for each kept VM, by id
	scratchDir = "scratch" // the same for runs, spares and helpers
	namesDir   = "names"   // links from the names of kept VMs to their ids
	expiryDir  = "expiry"  // a mark for each VM that has a time to live

	baselineMarksDir = "baselines" // a mark for each kept VM that has a baseline

	successionsDir = "successions" // a folder for each VM that is taking another's place

	imagesDir    = "images"
	templatesDir = "templates"
	kernelsDir   = "boot"
	flatDir      = "flat"    // a folder for each of the FlatImages
	volumesDir   = "volumes" // a folder for each volume, by its name in lower case

	buildCacheDir = "build-cache" // a folder for each kind of item in the BuildCache

	trashDir    = "trash"       // a folder for each deleted VM
	itemsDir    = "trash-items" // a folder for each Item
	journalsDir = "journals"    // a folder for each Journal

	stagesDir  = "tmp" // stages, and folders that are being deleted
	socketsDir = "run" // a folder for each supervisor, with its socket
	locksDir   = "locks"
	jobsDir    = "jobs"
	auditDir   = "audit"
	viewersDir = "viewers"
	logsDir    = "logs"  // unless MIRAGE_LOG_DIR is set
	cacheDir   = "cache" // unless MIRAGE_CACHE is set
)

// initialDirs are the folders that a new home has. The others are made on first use.
var initialDirs = []string{
	keptDir, scratchDir, namesDir, expiryDir, imagesDir, templatesDir, kernelsDir,
	trashDir, stagesDir, locksDir, jobsDir,
}

// The names further down.
const (
	// In a VM's folder.
	recordFile    = "vm.json"
	makerFile     = "maker.json"
	claimFile     = "claim.lock"
	turnFile      = "turn.lock"
	inputLockFile = "input.lock"
	snapshotsDir  = "snapshots"
	baselineDir   = "baseline"
	mappedDir     = "mapped"

	// In a flat image's folder.
	flatImageFile = "image"
	flatStateFile = "state"

	// In the build cache.
	buildStepsDir      = "steps"
	buildMarksDir      = "marks"
	buildMountsDir     = "mounts"
	buildDigestsDir    = "digests"
	buildDownloadsDirs = "downloads-" // followed by a digest of the owner

	// In a frozen bundle's folder.
	frozenFile = "bundle.json"

	// In a volume's folder.
	volumeFile = "volume.json"

	// In a succession's folder.
	successionFile = "succession.json"

	// In an item's folder.
	itemFile       = "item.json"
	itemContentDir = "content"

	// In a VM's log folder.
	logOwnerFile = "owner" // the owner of a run that has ended
	logHomeFile  = "home"  // the path of the home, if the folder is outside it
)

func (h Home) path(elements ...string) string {
	return filepath.Join(h.Dir, filepath.Join(elements...))
}

// SettingsFile returns the file of the host's settings.
func (h Home) SettingsFile() string { return h.path("config.toml") }

// SettingsLock returns the lock that an edit of SettingsFile holds.
func (h Home) SettingsLock() string { return h.path("config.lock") }

// SystemsFile returns the user's additions to the catalog of systems.
func (h Home) SystemsFile() string { return h.path("systems.toml") }

// SecretsDir returns the folder of the stored secrets.
func (h Home) SecretsDir() string { return h.path("secrets") }

// JobsDir returns the folder that has a folder for each job.
func (h Home) JobsDir() string { return h.path(jobsDir) }

// JobDir returns the folder of one job.
func (h Home) JobDir(id string) string { return h.path(jobsDir, id) }

// AuditDir returns the folder of the audit trail.
func (h Home) AuditDir() string { return h.path(auditDir) }

// ApprovalsDir returns the folder of the requests for approval.
func (h Home) ApprovalsDir() string { return h.path("approvals") }

// QuotaDir returns the folder of the quota that calls under way have reserved.
func (h Home) QuotaDir() string { return h.path("quota") }

// LedgerDir returns the folder that records which host folders agents could write.
func (h Home) LedgerDir() string { return h.path("ledger") }

// ViewersDir returns the folder that records the pages being served.
func (h Home) ViewersDir() string { return h.path(viewersDir) }

// ServerTokenFile returns the file of the HTTP server's own token.
func (h Home) ServerTokenFile() string { return h.path("mcp-token") }

// ServerTokenHashFile returns the file that says which such token is in force.
func (h Home) ServerTokenHashFile() string { return h.path("server-token.json") }

// FleetDir returns the folder of a front's keys, and of its cache of where VMs are.
func (h Home) FleetDir() string { return h.path("fleet") }

// TicketsDir returns the folder of the room that a fleet has booked on this host.
func (h Home) TicketsDir() string { return h.path("tickets") }

// E2BDir returns the folder of what the server of E2B's protocol knows of its sandboxes.
func (h Home) E2BDir() string { return h.path("e2b") }

// AliasesDir returns the folder of the programs that `mirage alias` makes.
func (h Home) AliasesDir() string { return h.path("bin") }

// SignedDir returns the folder of the supervisors that were signed on first use, on a Mac.
func (h Home) SignedDir() string { return h.path("signed") }

// KeptVMsDir returns the folder of the VMs that last until they are deleted.
func (h Home) KeptVMsDir() string { return h.path(keptDir) }

// ScratchDir returns the folder of the VMs of runs, spares and helpers.
func (h Home) ScratchDir() string { return h.path(scratchDir) }

// VolumesDir returns the folder of the volumes.
func (h Home) VolumesDir() string { return h.path(volumesDir) }

// TrashDir returns the folder of the deleted VMs.
func (h Home) TrashDir() string { return h.path(trashDir) }

// ItemsDir returns the folder of the rest of the trash.
func (h Home) ItemsDir() string { return h.path(itemsDir) }

// SweepStamp returns the file whose time is that of the last search for garbage.
func (h Home) SweepStamp() string { return h.path("swept") }

// LockDir returns the folder of the locks that have no other file to live on.
func (h Home) LockDir() string { return h.path(locksDir) }

// SparesLock returns the lock that the keeper of the command line's spares holds.
func (h Home) SparesLock() string { return h.path(locksDir, "spares") }

// PrivateCache is for downloads that must be on the home's file system, and that no
// other user may write. It is the same as Cache, unless MIRAGE_CACHE is set.
func (h Home) PrivateCache() string { return h.path(cacheDir) }

// FrontLog returns the log that all fronts share.
func (h Home) FrontLog() string { return filepath.Join(h.LogDir, "front.log") }
