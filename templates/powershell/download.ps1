# Sends a file or folder as records, and then their hash. Set above: $tag, which starts a record.
# An access list has no mode, so everything is reported as private.

function Send-Bytes($hash, $bytes, $count) {
    $null = $hash.TransformBlock($bytes, 0, $count, $null, 0)
    $stdout.Write($bytes, 0, $count)
    if ($stdout.Length -ge 60000) { Sync-Stream }
    if ($link.IsStopped) { throw 'Stopped.' }
}

function Send-Record($hash, $words, $text) {
    $bytes = $utf8.GetBytes("$([char]30)$tag $words`n$text")
    Send-Bytes $hash $bytes $bytes.Length
}

function Send-Item($hash, $item, $name) {
    Send-Record $hash name $name
    if ($name -and ($item.Attributes -band [IO.FileAttributes]::ReparsePoint)) { return Send-Record $hash other }
    if ($item -is [IO.DirectoryInfo]) {
        Send-Record $hash 'folder 700'
        foreach ($child in $item.EnumerateFileSystemInfos()) {
            if ($child.Name -ne "tfboot-$id") { Send-Item $hash $child "$name/$($child.Name)" }
        }
        return
    }
    Send-Record $hash 'file 600'
    $content = $item.Open('Open', 'Read', 'ReadWrite, Delete')
    try {
        # A file that grows is cut at the size it had.
        $left = $content.Length
        while ($left -and ($count = $content.Read($buffer, 0, [Math]::Min($left, [long]$buffer.Length)))) {
            Send-Bytes $hash $buffer $count
            $left -= $count
        }
    } finally { $content.Dispose() }
}

function Send-Download($source) {
    $item = if ([IO.Directory]::Exists($source)) { [IO.DirectoryInfo]::new($source) } else { [IO.FileInfo]::new($source) }
    if (-not $item.Exists) { throw 'It does not exist on the host, or this user may not enter its folder.' }
    $hash = [Security.Cryptography.SHA256]::Create()
    Send-Item $hash $item ''
    Send-Record $hash end
    $null = $hash.TransformFinalBlock($buffer, 0, 0)
    Send-Marker "sum $(Format-Bytes $hash.Hash)"
}
