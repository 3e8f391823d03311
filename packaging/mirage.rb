# `make dist` fills in the version and the commit.
class Mirage < Formula
  desc "Throw-away macOS and Linux VMs for AI agents and people"
  homepage "https://github.com/mirage/mirage"
  url "https://github.com/mirage/mirage.git", revision: "@COMMIT@"
  version "@VERSION@"
  license "Apache-2.0"
  head "https://github.com/mirage/mirage.git", branch: "main"

  depends_on "go" => :build

  on_macos do
    depends_on macos: :sonoma
  end

  on_linux do
    depends_on "qemu"
  end

  def install
    system "make", "install", "PREFIX=#{prefix}", "VERSION=v#{version}"
  end

  test do
    ENV["MIRAGE_HOME"] = (testpath/"home").to_s
    assert_equal [], JSON.parse(shell_output("#{bin}/mirage ls --json"))["vms"]
  end
end
