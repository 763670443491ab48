# Sends the run's output and markers in chunks that can be sent again, and reads the follower's messages.
# Set above: $nonce, and $patience in seconds. From the launcher: $stdin.
$utf8 = [Text.UTF8Encoding]::new($false)
$console = [Console]::OpenStandardOutput()
# Reports wait here for the next chunk, since each one alone would cost a WinRM request.
$stdout = [IO.MemoryStream]::new()
$chunkHash = [Security.Cryptography.SHA256]::Create()
$link = @{ Offset = 0L; Chunks = [Collections.Queue]::new(); Kept = 0; Message = $null; IsStopped = $false; Released = -1 }

function Write-Text($stream, $text) {
    $bytes = $utf8.GetBytes($text)
    $stream.Write($bytes, 0, $bytes.Length)
}

function Send-Marker($words) { Write-Text $stdout "$([char]30)$nonce $words`n" }

function Write-Frame($stream, $words) { Write-Text $stream "$([char]30)${nonce}: $words`n" }

# Even an empty chunk tells the follower how much it should have.
function Send-Chunk {
    $start, $size = $link.Offset, $stdout.Length
    $null = $chunkHash.TransformBlock($stdout.GetBuffer(), 0, [int]$size, $null, 0)
    $null = $chunkHash.TransformFinalBlock($utf8.GetBytes("$start"), 0, "$start".Length)
    Write-Frame $stdout "chunk $start $([BitConverter]::ToString($chunkHash.Hash, 0, 8).Replace('-', '')) $size"
    $chunkHash.Initialize()
    $bytes = $stdout.ToArray()
    $stdout.SetLength(0)
    $console.Write($bytes, 0, $bytes.Length)
    if (-not $size) { return }
    $link.Offset += $size
    $link.Kept += $bytes.Length
    $link.Chunks.Enqueue(@{ Start = $start; End = $link.Offset; Bytes = $bytes })
    while ($link.Kept -gt 16MB) { $link.Kept -= $link.Chunks.Dequeue().Bytes.Length }
}

function Send-Again([long]$offset) {
    $oldest = $link.Chunks.Peek().Start
    if ($offset -lt $oldest) { Write-Frame $console "at 0 $oldest" }
    foreach ($chunk in $link.Chunks) { if ($chunk.End -gt $offset) { $console.Write($chunk.Bytes, 0, $chunk.Bytes.Length) } }
    Send-Chunk
}

# Sends what is waiting, and acts on messages. The end of stdin stops the run.
function Sync-Stream {
    if ($stdout.Length) { Send-Chunk }
    while ($link.Message.IsCompleted -and -not $link.IsStopped) {
        $line = $link.Message.Result
        if ($null -eq $line) { $link.IsStopped = $true; return }
        $link.Message = $stdin.ReadLineAsync()
        $word, $number = $line.Split(' ')
        if ($word -ceq 'replay') { Send-Again $number }
        elseif ($word -ceq 'go') { $link.Released = [int]$number }
        elseif ($word -ceq 'ping') { Send-Marker pong; Send-Chunk }
    }
}

# Waits for a message that satisfies the test. The follower may have lost our last chunk.
function Wait-Follower($test) {
    $waited = [Diagnostics.Stopwatch]::StartNew()
    Sync-Stream
    while (-not $link.IsStopped -and -not (& $test)) {
        if ($waited.Elapsed.TotalSeconds -gt $patience) { $link.IsStopped = $true }
        elseif (-not ([IAsyncResult]$link.Message).AsyncWaitHandle.WaitOne(1000)) { Send-Chunk }
        Sync-Stream
    }
}
