package wire

// The calls on the Git repository of a workspace. They need no git in the guest. Ids of
// objects are in hexadecimal.
const (
	CallGitState Call[GitQuery, GitState] = "git.state"
	// CallGitInstall takes a folder as its byte stream, in the form of CallUnpack.
	CallGitInstall Call[GitInstall, GitInstalled] = "git.install"
	// CallGitObjects sends each object as one byte of its type in a pack, its size in eight
	// bytes, big-endian, and its plain content. The type of a missing object is 0.
	CallGitObjects Call[GitObjects, None] = "git.objects"
)

// The files of a Git folder in which the host notes what it has sent. The agent only
// stores them, and hands them back.
const (
	GitObjectsNote = "mirage-objects"
	GitHeadNote    = "mirage-head"
	// MaxGitNote is the most that such a file holds.
	MaxGitNote = 1536 << 10
)

// GitHostBranches begins the names that the host's branches have in the guest.
const GitHostBranches = "refs/remotes/host/"

// GitPendingCommits are the files that name the other commits of an unfinished merge, or the like.
var GitPendingCommits = []string{"MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD"}

// GitPendingMessage is the file with the message for such a merge.
const GitPendingMessage = "MERGE_MSG"

// GitQuery asks for the state of the repository at the top of a folder.
type GitQuery struct {
	WorkTree string
	// Branch is the full name of a branch whose commit is wanted. It may be empty.
	Branch string
	// WithIndex asks for GitPosition.Index.
	WithIndex bool
}

// GitPosition is what is checked out and staged.
type GitPosition struct {
	// Branch is a full name. It is empty when HEAD is detached.
	Branch string
	// Commit is empty before the first commit.
	Commit string
	// Index is the gitrepo.IndexDigest.
	Index string
}

// GitState describes a repository.
type GitState struct {
	// Exists says that the folder has a .git.
	Exists bool
	// Problem says why that cannot be read. The other fields are then empty.
	Problem string
	// IDSize is 20 for SHA-1 and 32 for SHA-256.
	IDSize   int
	Position GitPosition
	// BranchCommit is where the branch of the query is, if it exists.
	BranchCommit string
	// KeptPacks names the packs that have a .keep file, without an extension.
	KeptPacks             []string
	ObjectsNote, HeadNote []byte
}

// GitInstall puts the files of a Git folder in place.
type GitInstall struct {
	WorkTree string
	// Replace makes them all that .git holds, apart from KeepPacks. Without it they are added:
	// packed-refs has the GitHostBranches, and config, shallow and info/sparse-checkout are appended.
	Replace   bool
	KeepPacks []string
	// KeepIndex has the present index stay, in the place of one that is sent.
	KeepIndex bool
	// Follow, if set without Replace, also takes HEAD, the index and the GitHeadNote.
	Follow *GitFollow
	// Folders are those of submodules, relative to WorkTree. They are made if they are missing.
	Folders []string
}

// GitFollow moves a repository to the host's commit, unless it has changed since it was asked.
type GitFollow struct {
	From, To GitPosition
	// BranchCommit is where the branch of To was.
	BranchCommit string
}

// GitInstalled is the outcome of a GitInstall.
type GitInstalled struct {
	// Followed says that the GitFollow was carried out.
	Followed bool
}

// GitObjects asks for the content of objects.
type GitObjects struct {
	WorkTree string
	IDs      []string
}
